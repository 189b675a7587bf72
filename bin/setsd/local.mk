bin_PROGRAMS += setsd
setsd_SOURCES = bin/setsd/main.c
