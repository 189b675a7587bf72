bin_PROGRAMS += sgrep
sgrep_SOURCES = \
	bin/sgrep/block.c bin/sgrep/block.h \
	bin/sgrep/filter.c bin/sgrep/filter.h \
	bin/sgrep/growing.c bin/sgrep/growing.h \
	bin/sgrep/ignore.c bin/sgrep/ignore.h \
	bin/sgrep/json.c bin/sgrep/json.h \
	bin/sgrep/main.c \
	bin/sgrep/match/chars.c \
	bin/sgrep/match/hyperscan.c bin/sgrep/match/hyperscan.h \
	bin/sgrep/match/matcher.c bin/sgrep/match/matcher.h \
	bin/sgrep/match/needles.c bin/sgrep/match/needles.h \
	bin/sgrep/match/parse.c \
	bin/sgrep/match/perl.c \
	bin/sgrep/match/regex.c bin/sgrep/match/regex.h \
	bin/sgrep/match/required.c bin/sgrep/match/required.h \
	bin/sgrep/match/shape.c bin/sgrep/match/shape.h \
	bin/sgrep/match/syntax.c bin/sgrep/match/syntax.h \
	bin/sgrep/match/translate.c bin/sgrep/match/translate.h \
	bin/sgrep/memory.h \
	bin/sgrep/options.c bin/sgrep/options.h \
	bin/sgrep/output.c bin/sgrep/output.h \
	bin/sgrep/print.c bin/sgrep/print.h \
	bin/sgrep/recode.c bin/sgrep/recode.h \
	bin/sgrep/report.c bin/sgrep/report.h \
	bin/sgrep/search.c bin/sgrep/search.h \
	bin/sgrep/split.c bin/sgrep/split.h \
	bin/sgrep/text.c bin/sgrep/text.h
sgrep_SOURCES += bin/common/deferred.c
sgrep_LDADD = libtools.la libcore.la $(PCRE2_LIBS)
dist_man_MANS += man/sgrep.1

UNIT_TESTS += tests/unit/needles
tests_unit_needles_SOURCES = tests/unit/needles.c bin/sgrep/match/needles.c bin/sgrep/text.c
tests_unit_needles_LDADD = libtools.la libcore.la $(CMOCKA_LIBS)
