bin_PROGRAMS += setsd
setsd_SOURCES = bin/setsd/main.c
dist_man_MANS += man/setsd.8 man/sets-config.5
