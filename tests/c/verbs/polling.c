/* What a device can get wrong if it polls for doorbells, or writes to private memory. */
#include "rig.h"

static void deliver(uint64_t id)
{
	post_recv(&b, id, 8);
	post_send(id, 8);
	EXPECT(&a, id, SUCCESS);
}

/* Many formats count requests in 16 bits. */
CASE(counters_wrap, "")
{
	enum { BATCH = 250, TOTAL = 66000 };

	opt.depth = BATCH;
	make_pair();
	for (int first = 0; first < TOTAL; first += BATCH) {
		struct request r = request(IBV_WR_SEND, 8);
		struct ibv_send_wr list[BATCH], *bad;

		for (int i = 0; i < BATCH; i++) {
			post_recv(&b, first + i, 8);
			list[i] = r.wr;
			list[i].wr_id = first + i;
			list[i].sg_list = r.sge;
			list[i].next = i + 1 < BATCH ? &list[i + 1] : NULL;
		}
		OK(ibv_post_send(a.qp, list, &bad));
		for (int i = first; i < first + BATCH; i++) {
			EXPECT(&a, i, SUCCESS);
			EXPECT(&b, i, SUCCESS);
		}
	}
}

/* The arm races with the completion, and the program sleeps if its poll finds nothing. */
CASE(no_arm_is_lost, "")
{
	make_pair();
	for (int id = 0; id < 300; id++) {
		struct ibv_wc wc;

		post_recv(&b, id, 8);
		post_send(id, 8);
		usleep(id % 60);
		for (;;) {
			OK(ibv_req_notify_cq(b.cq, 0));
			if (ibv_poll_cq(b.cq, 1, &wc) == 1)
				break;
			EXPECT_CQ_EVENT(&b);
		}
		EQUAL(wc.wr_id, id);
		EXPECT(&a, id, SUCCESS);
	}
}

/* The poll may overwrite the arm's doorbell before the device has looked. */
CASE(an_arm_outlives_an_older_event, "")
{
	make_pair();
	OK(ibv_req_notify_cq(b.cq, 0));
	deliver(0);
	for (int id = 0; id < 20; id++) {
		while (!readable(b.channel->fd))
			usleep(50);
		OK(ibv_req_notify_cq(b.cq, 0));
		EXPECT_CQ_EVENT(&b);
		EXPECT(&b, id, SUCCESS);
		deliver(id + 1);
	}
	EXPECT_CQ_EVENT(&b);
}

/* The second arm may overwrite the first, which still holds (IBTA 11.4.2.2). */
CASE(arms_add_up, "")
{
	make_pair();
	for (int id = 0; id < 2; id++) {
		OK(ibv_req_notify_cq(b.cq, 0));
		OK(ibv_req_notify_cq(b.cq, 1));
		deliver(id);
		EXPECT_CQ_EVENT(&b);
		EXPECT(&b, id, SUCCESS);
	}
}

/* Fresh mappings take the place of the rings, and must stay as they are. */
CASE(nothing_is_written_after_destroy, "roce")
{
	enum { PAGES = 256, PAGE_BYTES = 4096 };
	uint8_t *fresh[PAGES];

	opt.depth = 64;
	make_pair();
	for (int i = 0; i < opt.depth; i++) {
		struct request r = request(IBV_WR_RDMA_WRITE, BUF_SIZE);

		post(&a, &r);
	}
	EXPECT(&a, 1, SUCCESS);
	destroy_qp(&a);
	OK(ibv_destroy_cq(a.cq));
	a.cq = NULL;
	for (int i = 0; i < PAGES; i++)
		CHECK((fresh[i] = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED);
	usleep(50 * 1000); /* time for the rest of the writes */
	for (int i = 0; i < PAGES; i++)
		CHECK(is_zero(fresh[i], PAGE_BYTES));
}
