/* The table of hosts, and what is shown of them. */
#include "config.h"

#include "fetch/queue.h"

#include "base/map.h"
#include "fetch/limit.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_TYPICAL (8 << 10)

static pthread_mutex_t hosts_lock = PTHREAD_MUTEX_INITIALIZER;
static struct sets_map hosts;

static struct sets_host *new_host(const char *name, unsigned width)
{
	struct sets_host *host = calloc(1, sizeof(*host) + strlen(name) + 1);

	if (!host)
		return NULL;
	pthread_mutex_init(&host->lock, NULL);
	TAILQ_INIT(&host->clients);
	host->typical = FIRST_TYPICAL;
	sets_window_init(&host->window);
	host->width = width;
	memcpy(host->name, name, strlen(name) + 1);
	if (!sets_map_put(&hosts, host->name, host))
		return host;
	free(host);
	return NULL;
}

struct sets_host *sets_host_find(const char *name, unsigned width)
{
	pthread_mutex_lock(&hosts_lock);
	struct sets_host *host = sets_map_get(&hosts, name);
	if (!host)
		host = new_host(name, width);
	pthread_mutex_unlock(&hosts_lock);
	return host;
}

static void describe(const struct sets_host *host, struct sets_link *link)
{
	const struct sets_window *window = &host->window;
	int64_t cap = sets_limit_get(), fixed = host->fixed;
	int64_t piece = fixed ? fixed / 6 + 1024 : sets_window_piece(window);

	*link = (struct sets_link){
		.requests = window->requests,
		.bytes = fixed ? fixed : window->bytes,
		.piece = cap && cap / 16 < piece ? cap / 16 + 4096 : piece,
		.latency = window->latency,
		.rate = cap && (double)cap < window->rate ? cap : (int64_t)window->rate,
		.multiplexed = host->multiplexed};
}

void sets_host_fix(struct sets_host *host, int64_t bytes)
{
	host->fixed = bytes;
}

void sets_host_link(struct sets_host *host, struct sets_link *link)
{
	pthread_mutex_lock(&host->lock);
	describe(host, link);
	pthread_mutex_unlock(&host->lock);
}

static void add_tally(struct sets_tally *sum, const struct sets_tally *tally)
{
	sum->reads += tally->reads;
	sum->hits += tally->hits;
	sum->wasted += tally->wasted;
}

void sets_host_tally(struct sets_host *host, const struct sets_call *call,
		     const struct sets_tally *tally)
{
	pthread_mutex_lock(&host->lock);
	struct sets_client *client = sets_queue_client(host, call);
	if (client)
		add_tally(&client->usage.tally, tally);
	add_tally(&host->usage.tally, tally);
	pthread_mutex_unlock(&host->lock);
}

struct row {
	const char *host;
	struct sets_link link;
	struct sets_usage usage;
};

int sets_hosts_each(int (*each)(const char *host, const struct sets_link *link,
				const struct sets_usage *usage, void *arg),
		    void *arg)
{
	struct sets_buf rows = {0};
	size_t cursor = 0;
	int result = 0;

	/* Copied first, so that a slow listener holds up no request. */
	pthread_mutex_lock(&hosts_lock);
	for (struct sets_host *host; (host = sets_map_next(&hosts, &cursor));) {
		struct row row = {.host = host->name};
		const struct sets_client *client;

		pthread_mutex_lock(&host->lock);
		describe(host, &row.link);
		row.usage = host->usage;
		sets_buf_add(&rows, &row, sizeof(row));
		TAILQ_FOREACH (client, &host->clients, link) {
			row.usage = client->usage;
			if (row.usage.job)
				sets_buf_add(&rows, &row, sizeof(row));
		}
		pthread_mutex_unlock(&host->lock);
	}
	pthread_mutex_unlock(&hosts_lock);
	const struct row *row = (const struct row *)rows.data;
	for (size_t i = 0; i < rows.length / sizeof(*row) && !result; i++)
		result = each(row[i].host, &row[i].link, &row[i].usage, arg);
	sets_buf_free(&rows);
	return result;
}
