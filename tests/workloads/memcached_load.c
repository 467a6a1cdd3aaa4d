// SPDX-License-Identifier: MIT
/*
 * Loads a memcached on the loopback address, and checks every reply. Each connection rewrites and
 * reads keys of its own, and all of them raise one counter. Prints the requests per second.
 */
#include <arpa/inet.h>
#include <netinet/tcp.h>

#include "load.h"

#define KEYS 256
#define BATCH 32 /* rounds in flight, or the sockets would be all that is measured */
#define REQUESTS_PER_ROUND 3

static int port;

struct connection {
	FILE *in, *out;
	char line[256];
};

static struct connection connect_to_server(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port),
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;

	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) ||
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)))
		err(1, "port %d", port);
	return (struct connection){ .in = fdopen(fd, "r"), .out = fdopen(dup(fd), "w") };
}

static const char *reply(struct connection *server)
{
	if (fflush(server->out) || !fgets(server->line, sizeof(server->line), server->in))
		errx(1, "the server hung up");
	server->line[strcspn(server->line, "\r")] = '\0';
	return server->line;
}

static void expect(struct connection *server, const char *wanted)
{
	if (strcmp(reply(server), wanted))
		errx(1, "the server said '%s', not '%s'", server->line, wanted);
}

static void *make_requests(void *index)
{
	struct connection server = connect_to_server();
	char values[BATCH][VALUE_BYTES + 1] = {}, header[64];
	long first_key = (long)index * KEYS, done = 0, counter = 0;

	for (; !done || !stop; done += BATCH) {
		for (int i = 0; i < BATCH; i++) {
			long key = first_key + (done + i) % KEYS;

			make_value(values[i], (done + i) * MAX_THREADS + (long)index);
			fprintf(server.out, "set %ld 0 0 %d\r\n%s\r\nget %ld\r\nincr counter 1\r\n", key, VALUE_BYTES,
				values[i], key);
		}
		for (int i = 0; i < BATCH; i++) {
			long previous = counter;

			snprintf(header, sizeof(header), "VALUE %ld 0 %d", first_key + (done + i) % KEYS, VALUE_BYTES);
			expect(&server, "STORED");
			expect(&server, header);
			expect(&server, values[i]);
			expect(&server, "END");
			counter = atol(reply(&server));
			if (counter <= previous)
				errx(1, "the counter went from %ld to '%s'", previous, server.line);
		}
	}
	operations += done * REQUESTS_PER_ROUND;
	return NULL;
}

int main(int argc, char **argv)
{
	struct connection server;

	if (argc != 4)
		errx(2, "usage: memcached_load PORT CONNECTIONS SECONDS");
	port = atoi(argv[1]);
	server = connect_to_server();
	fputs("set counter 0 0 1\r\n0\r\n", server.out);
	expect(&server, "STORED");
	run_load(make_requests, atoi(argv[2]), atof(argv[3]));
	fputs("incr counter 0\r\n", server.out);
	if (atol(reply(&server)) != operations / REQUESTS_PER_ROUND)
		errx(1, "%ld increments made a count of %s", operations / REQUESTS_PER_ROUND, server.line);
	return 0;
}
