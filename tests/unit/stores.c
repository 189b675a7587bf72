/* What the stores work out without a server: S3's addresses and accounts, and FTP's listings. */
#include "config.h"

#include "store/ftp/line.h"
#include "store/s3/sign.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

/* The address of a key, for an asker with this config file and this variable, which may be NULL. */
static void expect_url(const char *config, char *variable, const char *bucket, const char *expected)
{
	int fd = memfd_create("config", MFD_CLOEXEC);
	char file[64], *env[] = {file, variable, NULL};
	struct sets_call call = {.env = env};
	struct sets_s3_account account;

	assert_int_equal(write(fd, config, strlen(config)), strlen(config));
	snprintf(file, sizeof(file), "AWS_CONFIG_FILE=/proc/self/fd/%d", fd);
	char *url = sets_s3_account_load(&call, &account)
			    ? strdup(call.cause)
			    : sets_s3_url(&account, bucket, "a b/c+", NULL);
	assert_string_equal(url, expected);
	free(url);
	sets_s3_account_free(&account);
	close(fd);
}

static void amazon_is_addressed_by_bucket_and_region(void **state)
{
	(void)state;
	expect_url("", NULL, "logs", "https://logs.s3.us-east-1.amazonaws.com/a%20b/c%2B");
	expect_url("[default]\nregion = eu-west-2\n", NULL, "a.b",
		   "https://s3.eu-west-2.amazonaws.com/a.b/a%20b/c%2B");
	expect_url("[default]\nregion = eu-west-2\n", "AWS_REGION=cn-north-1", "Old_Style",
		   "https://s3.cn-north-1.amazonaws.com.cn/Old_Style/a%20b/c%2B");
	expect_url("", "AWS_DEFAULT_REGION=x.example/", "logs",
		   "\"x.example/\" is not a region's name; correct AWS_REGION");
}

static void an_endpoint_comes_from_a_variable_a_service_or_the_profile(void **state)
{
	const char *config = "[default]\nendpoint_url = http://plain/\n"
			     "[profile own]\nservices = mine\nendpoint_url = http://unused\n"
			     "s3 =\n  addressing_style = virtual\nregion = r\n"
			     "[services mine]\nsqs =\n  endpoint_url = http://queue\n"
			     "s3 =\n  endpoint_url = https://store:9000\n";

	(void)state;
	expect_url(config, NULL, "b", "http://plain/b/a%20b/c%2B");
	expect_url(config, "AWS_PROFILE=own", "b", "https://b.store:9000/a%20b/c%2B");
	expect_url(config, "AWS_ENDPOINT_URL_S3=HTTP://given/s3\r", "b",
		   "http://given/s3/b/a%20b/c%2B");
}

static void times_are_read_in_any_zone(void **state)
{
	const int64_t billennium = 1000000000 * SETS_SECOND;

	(void)state;
	assert_int_equal(sets_s3_time("2001-09-09T01:46:40.123Z"), billennium);
	assert_int_equal(sets_s3_time("2001-09-09T03:46:40+02:00"), billennium);
	assert_int_equal(sets_s3_time("tomorrow"), SETS_NO_TIME);
	assert_int_equal(sets_ftp_time("20010909014640.5"), billennium);
	assert_int_equal(sets_ftp_time("1000000000"), SETS_NO_TIME);
}

static void listings_are_read_in_each_form(void **state)
{
	static const struct {
		const char *line, *name;
		uint32_t type;
	} rows[] = {
		{"-rw-r--r--    1 0   0     12 Dec 25 13:00  two  blanks", " two  blanks", S_IFREG},
		{"drwxr-xr-x 2 owner 4096 Jan  1  2001 1 Jan 2 2003 x", "1 Jan 2 2003 x", S_IFDIR},
		{"lrwxrwxrwx+ 1 a b 1 Feb 28 09:05 near -> far", "near", S_IFLNK},
		{"-rw-r--r-- 1 0 0 1 Feb 28 09:05 a -> b", "a -> b", S_IFREG},
		{"12-25-26  01:00PM       <DIR>          My files", "My files", S_IFDIR},
		{"12-25-2026  13:00                 1,024 a b.txt", "a b.txt", S_IFREG},
		{"Type=file;Size=3;Modify=20010909014640; a; b", "a; b", S_IFREG},
		{"type=OS.unix=slink:far; near", "near", S_IFLNK},
	};
	struct sets_ftp_entry entry;
	char line[128];

	(void)state;
	for (size_t i = 0; i < SETS_COUNT(rows); i++) {
		snprintf(line, sizeof(line), "%s", rows[i].line);
		assert_true(strchr(line, '=') ? sets_ftp_read_facts(line, &entry)
					      : sets_ftp_read_listed(line, &entry));
		assert_string_equal(entry.name, rows[i].name);
		assert_int_equal(entry.stat.mode & S_IFMT, rows[i].type);
	}
	assert_false(sets_ftp_read_listed((char[]){"README.TXT;1 2 25-DEC-2026"}, &entry));
	assert_true(sets_ftp_read_facts((char[]){"type=cdir; /pub"}, &entry) && !entry.name);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(amazon_is_addressed_by_bucket_and_region),
		cmocka_unit_test(an_endpoint_comes_from_a_variable_a_service_or_the_profile),
		cmocka_unit_test(times_are_read_in_any_zone),
		cmocka_unit_test(listings_are_read_in_each_form),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
