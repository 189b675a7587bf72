#include "config.h"

#include "store/net/xml.h"

#include <errno.h>
#include <libxml/parser.h>
#include <string.h>

#define PATH_LENGTH_MAX 2048
#define TEXT_MAX (1 << 20)

struct document {
	struct sets_call *call;
	struct sets_http_body body;
	xmlParserCtxtPtr parser;
	const char *root;
	sets_xml_fn *each;
	void *arg;
	struct sets_buf path, text;
	bool failed;
};

static int fail_unfit(struct sets_call *call)
{
	return sets_fail(call, EPROTO, "the server's reply is not the XML that was asked for");
}

static void check(struct document *self, int result)
{
	if (!result && (self->path.failed || self->text.failed))
		result = sets_fail_errno(self->call, ENOMEM);
	if (!result && (self->path.length > PATH_LENGTH_MAX || self->text.length > TEXT_MAX))
		result = fail_unfit(self->call);
	self->failed = result;
	if (result)
		xmlStopParser(self->parser);
}

static void start_element(void *arg, const xmlChar *name, const xmlChar *prefix, const xmlChar *uri,
			  int namespace_count, const xmlChar **namespaces, int attribute_count,
			  int default_count, const xmlChar **attributes)
{
	struct document *self = arg;
	bool foreign = !self->path.length && self->root && strcmp((const char *)name, self->root);

	(void)prefix, (void)uri, (void)namespace_count, (void)namespaces;
	(void)attribute_count, (void)default_count, (void)attributes;
	sets_buf_puts(&self->path, "/");
	sets_buf_puts(&self->path, (const char *)name);
	sets_buf_truncate(&self->text, 0);
	check(self, foreign ? fail_unfit(self->call) : 0);
}

static void end_element(void *arg, const xmlChar *name, const xmlChar *prefix, const xmlChar *uri)
{
	struct document *self = arg;

	(void)prefix, (void)uri;
	check(self, self->each(self->call, self->path.data,
			       self->text.length ? self->text.data : "", self->arg));
	sets_buf_truncate(&self->path, self->path.length - strlen((const char *)name) - 1);
	sets_buf_truncate(&self->text, 0);
}

static void take_text(void *arg, const xmlChar *text, int length)
{
	struct document *self = arg;

	sets_buf_add(&self->text, text, (size_t)length);
	check(self, 0);
}

static void refuse_dtd(void *arg, const xmlChar *name, const xmlChar *public, const xmlChar *system)
{
	struct document *self = arg;

	(void)name, (void)public, (void)system;
	check(self, fail_unfit(self->call));
}

static void ignore_error(void *arg, const char *format, ...)
{
	(void)arg, (void)format;
}

int sets_xml_read(struct sets_call *call, struct sets_transfer *reply, const char *root,
		  sets_xml_fn *each, void *arg)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	xmlSAXHandler handler = {.initialized = XML_SAX2_MAGIC,
				 .startElementNs = start_element,
				 .endElementNs = end_element,
				 .characters = take_text,
				 .ignorableWhitespace = take_text,
				 .internalSubset = refuse_dtd,
				 .error = ignore_error};
	struct document self = {
		.call = call, .body.reply = reply, .root = root, .each = each, .arg = arg};

	pthread_once(&once, xmlInitParser);
	self.parser = xmlCreatePushParserCtxt(&handler, &self, NULL, 0, NULL);
	if (!self.parser)
		return sets_fail_errno(call, ENOMEM);
	xmlCtxtUseOptions(self.parser, XML_PARSE_NONET | XML_PARSE_NOERROR | XML_PARSE_NOWARNING);
	bool begun = false;
	for (ssize_t got = 1; got && !self.failed;) {
		const void *bytes = NULL;
		ssize_t blank = 0;

		got = sets_http_body_read(&self.body, call, &bytes, SIZE_MAX);
		/* A server that is slow to answer sends blanks meanwhile. */
		while (!begun && blank < got && ((const unsigned char *)bytes)[blank] <= ' ')
			blank++;
		begun |= blank < got;
		if (got < 0)
			self.failed = true;
		else if (xmlParseChunk(self.parser, got ? (const char *)bytes + blank : NULL,
				       (int)(got - blank), !got) &&
			 !self.parser->wellFormed && !self.failed)
			self.failed = fail_unfit(call);
	}
	xmlFreeParserCtxt(self.parser);
	sets_http_body_end(&self.body);
	sets_buf_free(&self.path);
	sets_buf_free(&self.text);
	return self.failed ? -1 : 0;
}
