/* The handler that bench/watch.sh measures. The file's name says what it does with a read. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <sets-watch.h>

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static void handle(struct sets_watch_request *request, void *fd)
{
	const char *name = strrchr(sets_watch_text(request, SETS_WATCH_PATH), '/') + 1;

	if (!strcmp(name, "standing"))
		sets_watch_stand(request);
	else if (!strcmp(name, "answered"))
		sets_watch_answer(request,
				  pread(*(int *)fd, sets_watch_bytes(request),
					(size_t)sets_watch_number(request, SETS_WATCH_LENGTH),
					sets_watch_number(request, SETS_WATCH_OFFSET)));
}

/* With a file, it subscribes to reads, and answers from that. Otherwise, to all but reads. */
int main(int argc, char **argv)
{
	int fd = argc > 1 ? open(argv[1], O_RDONLY) : -1;

	return sets_watch_serve(fd < 0 ? SETS_WATCH_OPEN | SETS_WATCH_WRITE | SETS_WATCH_CLOSE
				       : SETS_WATCH_READ,
				handle, &fd) != 0;
}
