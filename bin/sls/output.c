/* Standard output, messages and the exit status. */
#include "config.h"

#include "sls/sls.h"

#include "base/io.h"
#include "base/task.h"
#include "common/quote.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define FULL (32 << 10)
#define PACE_MICROSECONDS 50000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sets_buf pending;
static bool colored;
static int status;
static atomic_uint failures;
static void (*ticker)(void);

void *must(void *allocated)
{
	if (!allocated)
		sets_tool_die("memory exhausted");
	return allocated;
}

void text_fail(struct text *text, int severity, const char *what, const char *name,
	       const char *cause)
{
	sets_buf_printf(&text->messages, "%s ", what);
	sets_quote(&text->messages, name);
	sets_buf_printf(&text->messages, ": %s%c", cause, '\0');
	if (text->status < severity)
		text->status = severity;
}

int failure_status(const struct sets_member *member)
{
	return (sets_traits(member) & (SETS_IS_NAMED | SETS_IS_LOCAL)) == SETS_IS_LOCAL ? 1 : 2;
}

static void flush(void)
{
	if (!pending.length)
		return;
	sets_tool_hush();
	if (sets_write_all(STDOUT_FILENO, pending.data, pending.length))
		sets_tool_die("write error: %s", strerror(errno));
	sets_buf_truncate(&pending, 0);
}

void output(struct text *text)
{
	const struct sets_buf *bytes = &text->bytes, *messages = &text->messages;

	pthread_mutex_lock(&lock);
	for (size_t at = 0; at < messages->length; at += strlen(messages->data + at) + 1) {
		flush();
		sets_tool_warn("%s", messages->data + at);
	}
	size_t split = 0;
	if (text->colored && !colored) {
		split = text->first_color;
		sets_buf_add(&pending, bytes->data, split);
		color_prologue(&pending);
		colored = true;
	}
	if (bytes->length)
		sets_buf_add(&pending, bytes->data + split, bytes->length - split);
	if (bytes->failed || messages->failed || pending.failed)
		must(NULL);
	if (pending.length >= FULL || options.terminal)
		flush();
	failures += text->status != 0;
	if (status < text->status)
		status = text->status;
	pthread_mutex_unlock(&lock);

	sets_buf_free(&text->bytes);
	sets_buf_free(&text->messages);
	*text = (struct text){0};
}

unsigned output_failures(void)
{
	return failures;
}

void output_flush(void)
{
	pthread_mutex_lock(&lock);
	flush();
	pthread_mutex_unlock(&lock);
}

static void pace(void *unused)
{
	(void)unused;
	for (;;) {
		usleep(PACE_MICROSECONDS);
		ticker();
		output_flush();
	}
}

void output_pace(void (*tick)(void))
{
	ticker = tick;
	/* Without the thread, the output is only later. */
	sets_task_start(pace, NULL);
}

int output_finish(void)
{
	pthread_mutex_lock(&lock);
	if (colored)
		color_epilogue(&pending);
	flush();
	pthread_mutex_unlock(&lock);
	if (fclose(stdout) && errno != EBADF)
		sets_tool_die("write error: %s", strerror(errno));
	return status;
}
