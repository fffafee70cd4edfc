/*
 * idle COUNT makes that many RC QPs on the first device, prints "ready", and
 * sleeps. On RoCE each is in RTS, connected to itself.
 */
#include <unistd.h>

#include "self.h"

enum { DEPTH = 16 };

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: idle COUNT");
	open_device();
	struct ibv_cq *cq = MADE(ibv_create_cq(ctx, DEPTH, NULL, NULL, 0));

	for (int n = atoi(argv[1]); n > 0; n--) {
		struct ibv_qp *qp = new_qp(cq, DEPTH);

		if (ctx->device->transport_type != IBV_TRANSPORT_IWARP)
			connect_to(qp, qp);
	}
	puts("ready");
	fflush(stdout);
	pause();
}
