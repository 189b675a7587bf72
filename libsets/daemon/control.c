/* sets status, sets stop and sets cache clear. */
#include "config.h"

#include "daemon/daemon.h"

#include "fetch/fetch.h"
#include "fetch/host.h"
#include "layer/space.h"
#include "wire/control.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static int serve_status(struct sets_request *request)
{
	struct sets_buf text = {0};
	int result = 0;

	sets_buf_printf(&text, "setsd " PACKAGE_VERSION ": running as process %d, for %lld s\n",
			getpid(), (long long)((sets_now() - sets_daemon_started()) / SETS_SECOND));
	sets_buf_printf(&text, "clients: %zu\n", sets_connection_count() - 1);
	for (const struct sets_service *const *service = sets_services; *service; service++)
		if ((*service)->status)
			(*service)->status(&text);
	if (text.failed)
		result = sets_fail_errno(&request->call, ENOMEM);
	for (char *rest = text.data, *line; !result && (line = strsep(&rest, "\n")) && rest;) {
		sets_msg_put_text(&request->out, line);
		result = sets_request_part(request);
	}
	sets_buf_free(&text);
	return result;
}

static int serve_stop(struct sets_request *request)
{
	sets_daemon_stop(sets_request_take_socket(request), request->in.id);
	return 0;
}

static int serve_clear(struct sets_request *request)
{
	sets_space_forget(sets_daemon_space());
	for (const struct sets_service *const *service = sets_services; *service; service++)
		if ((*service)->clear)
			(*service)->clear();
	return sets_fetch_clear(&request->call);
}

static int put_link(const char *host, const struct sets_link *link, const struct sets_usage *usage,
		    void *arg)
{
	struct sets_request *request = arg;

	sets_msg_put_link(&request->out, host, link, usage);
	return sets_request_part(request);
}

static int serve_links(struct sets_request *request)
{
	return sets_hosts_each(put_link, request);
}

static int serve_pin(struct sets_request *request)
{
	enum sets_pinning step = (enum sets_pinning)sets_msg_get(&request->in);
	const char *spec = sets_msg_get_text(&request->in);

	/* An archive that is already attached would be read without being opened again. */
	if (step == SETS_PIN_BEGIN)
		sets_space_forget(sets_daemon_space());
	return sets_request_check(request) ? -1 : sets_fetch_pin(&request->call, step, spec);
}

static const struct sets_handler handlers[] = {
	{SETS_OP_PIN, serve_pin},	    {SETS_OP_LINKS, serve_links},
	{SETS_OP_STATUS, serve_status},	    {SETS_OP_STOP, serve_stop},
	{SETS_OP_CLEAR_CACHE, serve_clear}, {0},
};

const struct sets_service sets_service_control = {
	.handlers = handlers,
	.status = sets_fetch_status,
};
