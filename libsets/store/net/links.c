#include "config.h"

#include "store/net/links.h"

#include <errno.h>
#include <libxml/HTMLparser.h>
#include <string.h>
#include <time.h>

#define PAGE_MAX (INT64_C(1) << 30)

/*
 * Deep nesting and endless attributes make the parser's time grow with the square of the page. Any
 * real page is read many times faster than this allows.
 */
#define TIME_ALLOWED (2 * SETS_SECOND)
#define TIME_PER_BYTE 1000

struct page {
	struct sets_call *call;
	struct sets_http_body body;
	int (*each)(struct sets_call *call, CURLU *link, void *arg);
	void *arg;
	char *base;
	int64_t length, began;
	bool failed;
};

static int64_t thread_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * SETS_SECOND + now.tv_nsec;
}

static int read_page(void *arg, char *buffer, int size)
{
	struct page *page = arg;
	const void *bytes;
	ssize_t got = page->failed
			      ? -1
			      : sets_http_body_read(&page->body, page->call, &bytes, (size_t)size);

	if (got > 0) {
		memcpy(buffer, bytes, (size_t)got);
		page->length += got;
		if (page->length > PAGE_MAX)
			got = sets_fail(page->call, EFBIG,
					"the page is longer than the limit of 1 GiB");
		else if (thread_time() - page->began > TIME_ALLOWED + page->length * TIME_PER_BYTE)
			got = sets_fail(page->call, EFBIG, "the page is nested too deeply to read");
	}
	page->failed = got < 0;
	return got < 0 ? 0 : (int)got;
}

static void take_element(void *arg, const xmlChar *element, const xmlChar **attributes)
{
	struct page *page = ((htmlParserCtxtPtr)arg)->_private;
	const char *name = (const char *)element;
	bool is_base = !strcmp(name, "base");

	if (page->failed || (strcmp(name, "a") && strcmp(name, "area") && !is_base))
		return;
	while (attributes && *attributes && strcmp((const char *)*attributes, "href"))
		attributes += 2;
	if (!attributes || !*attributes || !attributes[1])
		return;
	CURLU *link =
		sets_http_resolve(page->base ? page->base : sets_transfer_url(page->body.reply),
				  (const char *)attributes[1]);
	if (link && is_base && !page->base)
		curl_url_get(link, CURLUPART_URL, &page->base, 0);
	else if (link && !is_base)
		page->failed = page->each(page->call, link, page->arg);
	curl_url_cleanup(link);
}

int sets_html_links(struct sets_call *call, struct sets_transfer *reply,
		    int (*each)(struct sets_call *call, CURLU *link, void *arg), void *arg)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct page page = {.call = call,
			    .body.reply = reply,
			    .each = each,
			    .arg = arg,
			    .began = thread_time()};
	const void *rest;

	pthread_once(&once, xmlInitParser);
	htmlParserCtxtPtr parser = htmlNewParserCtxt();
	if (!parser)
		return sets_fail_errno(call, ENOMEM);
	*parser->sax = (xmlSAXHandler){.startElement = take_element};
	parser->_private = &page;
	xmlFreeDoc(htmlCtxtReadIO(parser, read_page, NULL, &page, NULL, "UTF-8",
				  HTML_PARSE_RECOVER | HTML_PARSE_NONET | HTML_PARSE_NOERROR |
					  HTML_PARSE_NOWARNING | HTML_PARSE_IGNORE_ENC |
					  XML_PARSE_HUGE));
	htmlFreeParserCtxt(parser);

	/* A parser that gave up early would make a long listing look short. */
	ssize_t left = page.failed ? -1 : sets_http_body_read(&page.body, call, &rest, 1);
	if (left > 0)
		sets_fail(call, EPROTO, "the page cannot be read as HTML after byte %lld",
			  (long long)page.length);
	sets_http_body_end(&page.body);
	curl_free(page.base);
	return left ? -1 : 0;
}
