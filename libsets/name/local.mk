# The shim compiles these too.
NAME_FILES = libsets/name/cue.c libsets/name/cue.h libsets/name/name.c libsets/name/name.h \
	libsets/name/suffix.c libsets/name/suffix.h
libcore_la_SOURCES += $(NAME_FILES)
libcore_la_SOURCES += libsets/name/structure.c libsets/name/structure.h
