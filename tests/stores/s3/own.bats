#!/usr/bin/env bats
# What is particular to S3: keys, credentials, regions and parts.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # code is expanded where it runs; each test is a subshell

load place

forget_keys() { unset AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY; }

# Print an access key, its secret and a session token, a line each.
new_session() {
	curl -fsS --aws-sigv4 aws:amz:us-east-1:sts -u tester:tester-secret "$AWS_ENDPOINT_URL/" \
		-d 'Action=AssumeRole&Version=2011-06-15' | grep -Po '<(AccessKeyId|SecretAccessKey|SessionToken)>\K[^<]*'
}

# Put nginx in front of MinIO, with these directives before it passes a request on.
in_front() {
	need nginx
	start_nginx . --server "client_max_body_size 0; location / { $1
		proxy_set_header Host \$http_host; proxy_http_version 1.1; proxy_pass $AWS_ENDPOINT_URL; }"
	AWS_ENDPOINT_URL=$url
}

# page TOKEN_OR_NOTHING KEY...: a listing, in which a key that ends with a slash is a common prefix.
page() {
	local key more=false
	[ -z "$1" ] || more=true
	printf '<ListBucketResult><IsTruncated>%s</IsTruncated>' $more
	printf '<NextContinuationToken>%s</NextContinuationToken>' "$1"
	for key in "${@:2}"; do
		case $key in
		*/) printf '<CommonPrefixes><Prefix>%s</Prefix></CommonPrefixes>' "$key" ;;
		*) printf '<Contents><Key>%s</Key><Size>4</Size><ETag>"a"</ETag></Contents>' "$key" ;;
		esac
	done
	printf '</ListBucketResult>'
}

@test "empty keys that end with a slash are directories" {
	make_directory d
	make_directory e
	echo a | put d/a
	same "$(inside 'find . -mindepth 1 -printf "%y %P\n"' | sort | xargs)" 'd d d e f d/a'
	same "$(sls -d "$at/d/*")" "$at/d/a"
}

@test "a directory outlives its last key" {
	echo a | put d/e/a
	inside 'rm d/e/a; rmdir d/e; echo b >d/b; mv d/b b'
	sets stop
	same "$(inside 'find . | sort | xargs')" '. ./b ./d'
}

@test "1,002 keys come once each, and a wildcard's literal start is the prefix" {
	echo x >upload
	s3_curl "$(key r)%20[0001-1002]" -T upload --parallel --parallel-max 8
	in_front ''
	same "$(sls --ordered "$at")" "$(printf 'r %04d\n' {1..1002})"
	: >"$server_log"
	same "$(sls --ordered -d "$at/r 100*")" "$(printf "$at/r %d\n" 1000 1001 1002)"
	same "$(grep -o 'prefix=[^ ]*' "$server_log")" "prefix=t$BATS_TEST_NUMBER%2Fr%20100"
}

@test "one listing serves sls -l, and to check what is cached" {
	for name in a b c; do echo $name | put $name; done
	in_front ''
	scat "$at/*" >/dev/null
	: >"$server_log"
	same "$(scat --ordered "$at/*" | xargs)" 'a b c'
	same "$(sls -l "$at/*" | awk '{ print $5 }' | xargs)" '2 2 2'
	same "$(grep -c list-type "$server_log") of $(wc -l <"$server_log")" '2 of 2'
}

@test "a key that is also a directory is listed once, as that, and can still be read" {
	# MinIO cannot hold both.
	in_front "if (\$args ~ token=next) { return 200 '$(page '' job/ last)'; }
		if (\$args ~ prefix=job%2F) { return 200 '$(page '' job/1)'; }
		if (\$args ~ prefix=\$) { return 200 '$(page next first job job.txt)'; }
		if (\$uri = /bucket/job) { return 200 'text'; }"
	same "$(view=/sets/s3/bucket inside 'ls -p' | xargs)" 'first job/ job.txt last'
	same "$(sls -d 's3://bucket/job/*')" s3://bucket/job/1
	same "$(scat s3://bucket/job)" text
}

@test "an object is its stored bytes, whatever its Content-Encoding" {
	echo words | gzip >upload
	s3_curl "$(key page.txt)" -T upload -H 'Content-Encoding: gzip'
	scat "$at/page.txt" | cmp - upload
}

@test "wrong credentials, none, and a missing bucket each say what to do" {
	echo x | put f
	AWS_SECRET_ACCESS_KEY=wrong-secret run -1 scat "$at/f"
	contains "$output" 'the secret key is wrong; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY'
	[[ $output != *wrong-secret* ]]
	AWS_ACCESS_KEY_ID=nobody run -2 sls -l "$at/f"
	contains "$output" 'the access key is unknown; check AWS_ACCESS_KEY_ID'
	AWS_SECRET_ACCESS_KEY='' run -1 scat "$at/f"
	contains "$output" 'the environment gives no secret access key'
	AWS_PROFILE=absent run -1 scat "$at/f"
	contains "$output" 'there is no profile "absent"'
	AWS_ENDPOINT_URL=127.0.0.1:1 run -1 scat "$at/f"
	contains "$output" 'must be like https://host'
	for command in 'scat s3://absent/f' 'sls s3://absent' 'sgrep x s3://absent/**/*.log' 'sets cp upload s3://absent/f'; do
		read -ra words <<<"$command"
		run ! "${words[@]}"
		contains "$output" 'there is no such bucket; check its name'
	done
	scat "$at/f"
	forget_keys
	run -1 scat "$at/.MaxAge=100/f"
	contains "$output" 'no credentials were found; set AWS_ACCESS_KEY_ID'
}

@test "a public bucket needs no credentials, and refuses a write at close" {
	s3_curl public -X PUT
	echo open >upload
	s3_curl public/d/f -T upload
	s3_curl 'public?policy=' -X PUT -d '{"Version": "2012-10-17", "Statement": [{"Effect": "Allow",
		"Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"],
		"Resource": ["arn:aws:s3:::public", "arn:aws:s3:::public/*"]}]}'
	forget_keys
	same "$(scat 's3://public/*/*')" open
	run -1 shim cp upload /sets/s3/public/new
	contains "$output" 'Permission denied'
	same "$(kept_ids | wc -l)" 1
}

@test "profiles and session tokens, in files with a BOM and CRLF" {
	echo x | put f
	mapfile -t session < <(new_session)
	forget_keys
	mkdir ~/.aws
	printf '%s\r\n' $'\xef\xbb\xbf[default]' 'aws_access_key_id=tester' 'AWS_SECRET_ACCESS_KEY = tester-secret' '' \
		'# a comment' '[ brief ]' "aws_access_key_id = ${session[0]}" \
		"aws_secret_access_key = ${session[1]}" "aws_session_token = ${session[2]}" >~/.aws/credentials
	printf '%s\r\n' '[default]' "endpoint_url = $AWS_ENDPOINT_URL/" '[profile role]' 'role_arn = arn' >~/.aws/config
	same "$(scat "$at/f")" x
	same "$(AWS_PROFILE=brief scat "$at/f")" x
	same "$(AWS_ACCESS_KEY_ID=${session[0]} AWS_SECRET_ACCESS_KEY=${session[1]} \
		AWS_SESSION_TOKEN=${session[2]} scat "$at/f")" x
	AWS_ACCESS_KEY_ID=${session[0]} AWS_SECRET_ACCESS_KEY=${session[1]} run -1 scat "$at/f"
	AWS_PROFILE=role run -1 scat "$at/f"
	contains "$output" 'credential_process = aws configure export-credentials --profile role'
	echo 'no equals sign' >>~/.aws/config
	run -1 scat "$at/f"
	contains "$output" '.aws/config:5: expected'
}

@test "credential_process runs as the asker would run it, once until its keys expire" {
	for name in a b c; do echo $name | put $name; done
	forget_keys
	mkdir bin
	cat >bin/give-keys <<-'EOF'
		#!/bin/sh
		echo "$1" >>runs
		[ -z "$FAIL" ] || { echo 'please log in' >&2; exit 3; }
		echo '{"Version": 1, "AccessKeyId": "tester", "SecretAccessKey": "tester-secret",'
		echo "\"Expiration\": \"$(date -d "$LIFE" --iso-8601=seconds)\"}"
	EOF
	chmod +x bin/give-keys
	printf '[default]\ncredential_process = give-keys "two words"\n' >config
	(cd / && scat "$at/a" 2>/dev/null) || true
	export AWS_CONFIG_FILE=config PATH=$PWD/bin:$PATH
	FAIL=yes run -1 scat "$at/a"
	contains "$output" 'credential_process failed: please log in'
	same "$(LIFE='1 second ago' scat "$at/a")" a
	rm runs
	same "$(LIFE='1 hour' scat --ordered "$at/*" | xargs) $(scat "$at/b")" 'a b c b'
	same "$(cat runs)" 'two words'
}

@test "a bucket in another region is found, and a redirect's address is not followed" {
	echo x | put f
	in_front 'if ($http_authorization !~ /eu-west-2/) { add_header x-amz-bucket-region eu-west-2 always;
		return 301 http://127.0.0.1:1/; }'
	same "$(scat "$at/f")" x
	inside 'echo y >g'
	same "$(grep -c ' 301 ' "$server_log")" 1

	in_front 'if ($http_authorization !~ /eu-west-2/) {
		return 400 "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-2</Region></Error>"; }'
	same "$(scat "$at/g")" y
}

@test "an upload that fails is reported, and leaves the old object and no parts" {
	echo old | put f
	head -c 17M /dev/zero >big
	in_front 'if ($request ~ "^POST .*uploadId") {
		return 200 "<Error><Code>Odd</Code><Message>late news</Message></Error>"; }'
	run -1 sets cp big "$at/f"
	contains "$output" 'the server answered Odd: late news'
	same "$(got f), $(grep -c partNumber "$server_log")" 'old, 2'
	[[ $(s3_curl "bucket?prefix=t$BATS_TEST_NUMBER%2Ff&uploads=") != *'<Upload>'* ]]
}

@test "a server that knows no conditions can be written to" {
	in_front 'set $asked $request_method$http_if_match$http_if_none_match;
		if ($asked ~ ^PUT.) { return 501; }'
	inside 'echo one >f; echo two >>f'
	same "$(got f | xargs)" 'one two'
}

@test "what is not S3 is not taken for an empty bucket" {
	in_front 'return 200 "<html>welcome</html>";'
	run -2 sls "$at/*"
	contains "$output" 'not an S3 listing; check AWS_ENDPOINT_URL'
}
