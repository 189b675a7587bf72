#include "config.h"

#include "store/ftp/line.h"

#include "base/value.h"
#include "store/rules.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#define DIGITS "0123456789"

int64_t sets_ftp_time(const char *text)
{
	struct tm time = {0};

	if (strspn(text, DIGITS) != 14 || !strptime(text, "%Y%m%d%H%M%S", &time) ||
	    time.tm_year < 0 || time.tm_year > 350)
		return SETS_NO_TIME;
	return timegm(&time) * SETS_SECOND;
}

static void begin(struct sets_ftp_entry *entry)
{
	*entry = (struct sets_ftp_entry){0};
	sets_stat_init(&entry->stat, S_IFREG);
}

bool sets_ftp_read_facts(char *line, struct sets_ftp_entry *entry)
{
	struct sets_stat *st = &entry->stat;
	char *blank = strchr(line, ' ');
	const char *type = "";

	begin(entry);
	if (!blank)
		return false;
	*blank = '\0';
	for (char *fact; (fact = strsep(&line, ";"));) {
		if (!strncasecmp(fact, "type=", 5))
			type = fact + 5;
		else if (!strncasecmp(fact, "size=", 5))
			sets_parse_number(fact + 5, 0, INT64_MAX, &st->size);
		else if (!strncasecmp(fact, "modify=", 7))
			st->mtime = sets_ftp_time(fact + 7);
	}
	if (strcasecmp(type, "cdir") && strcasecmp(type, "pdir"))
		entry->name = blank + 1;
	if (!strcasecmp(type, "dir")) {
		sets_stat_init(st, S_IFDIR);
	} else if (!strncasecmp(type, "OS.unix=slink:", 14) && type[14]) {
		sets_stat_init(st, S_IFLNK);
		entry->target = type + 14;
	} else if (strcasecmp(type, "file") || st->size == SETS_NO_SIZE ||
		   st->mtime == SETS_NO_TIME) {
		sets_stat_init(st, S_IFREG);
		st->partial = true;
	} else {
		sets_rule_version(st);
	}
	return true;
}

static char *next_word(char *word)
{
	word += strcspn(word, " ");
	return word + strspn(word, " ");
}

static bool is_word_of(const char *word, const char *bytes)
{
	return *word && word[strspn(word, bytes)] == ' ';
}

/* "Dec 25 13:00" or "Dec 25 2001", after a size. The columns before those vary. */
static char *name_after_date(char *line)
{
	for (char *size = next_word(line); *size; size = next_word(size)) {
		char *month = next_word(size), *day = next_word(month), *time = next_word(day);

		if (is_word_of(size, DIGITS) && !isdigit((unsigned char)*month) &&
		    is_word_of(day, DIGITS) && is_word_of(time, DIGITS ":"))
			return strchr(time, ' ') + 1;
	}
	return NULL;
}

static bool read_as_ls(char *line, struct sets_ftp_entry *entry)
{
	static const char letters[] = "-dlpscb";
	static const uint32_t types[] = {S_IFREG,  S_IFDIR, S_IFLNK, S_IFIFO,
					 S_IFSOCK, S_IFCHR, S_IFBLK};
	const char *letter = strchr(letters, *line);
	char *name = letter && strcspn(line, " ") >= 10 ? name_after_date(line) : NULL;

	if (!name)
		return false;
	for (int i = 1; i <= 9; i++)
		entry->permissions = entry->permissions << 1 | !strchr("-ST", line[i]);
	char *arrow = *line == 'l' ? strstr(name, " -> ") : NULL;
	if (arrow) {
		*arrow = '\0';
		entry->target = arrow + 4;
	}
	sets_stat_init(&entry->stat, *line == 'l' && !arrow ? S_IFREG : types[letter - letters]);
	entry->name = name;
	return true;
}

/* "12-25-26  01:00PM  <DIR>  name", or with a size. */
static bool read_as_dos(char *line, struct sets_ftp_entry *entry)
{
	char *kind = next_word(next_word(line));

	if (!strncmp(kind, "<DIR> ", 6)) {
		sets_stat_init(&entry->stat, S_IFDIR);
		entry->name = next_word(kind);
	} else if (is_word_of(kind, DIGITS ",")) {
		entry->name = strchr(kind, ' ') + 1;
	}
	return entry->name;
}

/* Its times are rounded, and in an unknown zone, so a file's details are left to stat. */
bool sets_ftp_read_listed(char *line, struct sets_ftp_entry *entry)
{
	begin(entry);
	if (!strncmp(line, "total ", 6))
		return true;
	if (!(is_word_of(line, DIGITS "-") ? read_as_dos(line, entry) : read_as_ls(line, entry)))
		return false;
	entry->stat.partial = S_ISREG(entry->stat.mode);
	return true;
}
