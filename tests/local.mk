# `make check` runs the cmocka programs. `make stage` installs the product below the build
# folder, where tests/run and the benchmarks find it.

if HAVE_CMOCKA
check_PROGRAMS += $(UNIT_TESTS)
TESTS = $(UNIT_TESTS)
endif
UNIT_LDADD = $(LDADD) $(CMOCKA_LIBS)

.PHONY: stage stage-product
stage: stage-product $(check_PROGRAMS)
stage-product: all-am
	$(AM_V_at)$(MAKE) $(AM_MAKEFLAGS) -s install prefix='$(abs_builddir)/stage' >stage.log 2>&1 || \
		{ cat stage.log; exit 1; }
	$(AM_V_at)touch stage/done

CLEANFILES += stage.log
clean-local:
	rm -rf stage

UNIT_TESTS += tests/unit/containers tests/unit/names tests/unit/space
tests_unit_containers_LDADD = $(UNIT_LDADD)
tests_unit_names_LDADD = $(UNIT_LDADD)
tests_unit_space_LDADD = $(UNIT_LDADD)
