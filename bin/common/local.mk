noinst_LTLIBRARIES += libtools.la
libtools_la_SOURCES = \
	bin/common/from.c \
	bin/common/message.c \
	bin/common/obey.c bin/common/operands.c \
	bin/common/options.c \
	bin/common/parts.h \
	bin/common/progress.c \
	bin/common/tool.h

libtools_la_SOURCES += bin/common/follow.c bin/common/follow.h bin/common/quote.c bin/common/quote.h
