// SPDX-License-Identifier: MIT
/*
 * Receives packets one by one from a raw socket on loopback, and prints their checksum. It sends
 * them itself, a batch at a time, so that the receiving loop does not sleep. Needs root.
 *
 *   packets [SECONDS]
 */
#define _GNU_SOURCE
#include <netinet/ip.h>
#include <sys/socket.h>

#include "phases.h"

/* This IP protocol number is reserved for experiments. */
#define PROTOCOL 253
/* A batch of this size fits in the default receive buffer. */
#define BATCH 128
#define PAYLOAD_WORDS 8

static int raw;
static struct mmsghdr batch[BATCH];

static uint64_t receive_batch(void)
{
	struct {
		/* Aligns the payload. */
		uint32_t padding;
		struct iphdr header;
		uint64_t payload[PAYLOAD_WORDS];
	} packet;
	const ssize_t size = sizeof(packet.header) + sizeof(packet.payload);
	uint64_t sum = CHECKSUM_START;

	for (int sent = 0; sent < BATCH;)
		sent += must(sendmmsg(raw, batch + sent, BATCH - sent, 0), "sendmmsg");
	for (int i = 0; i < BATCH; i++) {
		if (must(recv(raw, &packet.header, size, 0), "recv") != size || packet.header.protocol != PROTOCOL)
			errx(1, "a packet is not one of ours");
		/* The checksums are added, because packets from two CPUs can be reordered. */
		sum += checksum(CHECKSUM_START, packet.payload, PAYLOAD_WORDS);
	}
	return sum;
}

int main(int argc, char **argv)
{
	struct sockaddr_in loopback = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	static uint64_t payloads[BATCH][PAYLOAD_WORDS];
	static struct iovec vectors[BATCH];

	if (argc > 2)
		errx(2, "usage: packets [SECONDS]");
	set_up_phases(argv[1]);
	raw = must(socket(AF_INET, SOCK_RAW, PROTOCOL), "socket");
	must(bind(raw, (struct sockaddr *)&loopback, sizeof(loopback)), "bind");
	must(connect(raw, (struct sockaddr *)&loopback, sizeof(loopback)), "connect");
	for (int i = 0; i < BATCH; i++) {
		for (int word = 0; word < PAYLOAD_WORDS; word++)
			payloads[i][word] = (i * PAYLOAD_WORDS + word) * 0x9e3779b97f4a7c15;
		vectors[i] = (struct iovec){ payloads[i], sizeof(payloads[i]) };
		batch[i].msg_hdr = (struct msghdr){ .msg_iov = &vectors[i], .msg_iovlen = 1 };
	}
	repeat_passes("receiving", receive_batch);
}
