/*
 * Small RDMA programs, each with one bug that a quiet test tends to miss, and their correct twins.
 *   misuse               lists the names
 *   misuse NAME          runs the program with its bug
 *   misuse NAME fixed    runs its twin: every difference is at a use of `fixed`
 * Exit status: 0 if the program saw nothing wrong, 1 if it did, 77 if the device lacks what it needs.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#include "misuse/rig.h"

#include "misuse/memory.h"
#include "misuse/queues.h"
#include "misuse/ends.h"

#define PROGRAM(run) { #run, run }
static struct { char name[32]; void (*run)(void); } programs[] = {
	PROGRAM(send_buffer_reused), PROGRAM(send_buffer_reused_later), PROGRAM(read_used_early), PROGRAM(recvs_overlap),
	PROGRAM(unsignalled_buffer_reused), PROGRAM(reused_after_delivery), PROGRAM(read_target_cleared),
	PROGRAM(recv_buffer_cleared), PROGRAM(recv_used_early), PROGRAM(send_from_posted_recv), PROGRAM(stale_after_munmap),
	PROGRAM(stale_after_mmap), PROGRAM(stale_after_madvise), PROGRAM(stale_after_mremap), PROGRAM(stale_after_brk),
	PROGRAM(stale_after_shmdt), PROGRAM(stale_after_ftruncate), PROGRAM(stale_after_hole), PROGRAM(stale_at_peer),
	PROGRAM(fork_unprotected), PROGRAM(never_signalled), PROGRAM(cq_too_small), PROGRAM(cq_unpolled),
	PROGRAM(cq_too_small_for_srq), PROGRAM(sends_beyond_depth), PROGRAM(recvs_beyond_depth), PROGRAM(inline_unasked),
	PROGRAM(inline_hard_coded), PROGRAM(arm_without_repoll), PROGRAM(event_not_acked), PROGRAM(not_rearmed),
	PROGRAM(one_poll_for_each_event), PROGRAM(async_event_not_acked), PROGRAM(cm_event_not_acked), PROGRAM(dereg_in_use),
	PROGRAM(dereg_before_message),
	PROGRAM(dereg_while_sending), PROGRAM(peer_deregistered), PROGRAM(window_freed), PROGRAM(ah_destroyed),
	PROGRAM(destroy_ignored), PROGRAM(error_opcode), PROGRAM(error_length), PROGRAM(lkey_as_rkey), PROGRAM(rkey_as_lkey),
	PROGRAM(atomic_misaligned), PROGRAM(recv_posted_late), PROGRAM(too_many_reads), PROGRAM(psn_behind),
	PROGRAM(gid_hard_coded), PROGRAM(psn_unused), PROGRAM(mtu_differs), PROGRAM(own_qpn), PROGRAM(qp_access_missing),
	PROGRAM(qkey_differs), PROGRAM(no_room_for_grh), PROGRAM(read_then_send), PROGRAM(last_byte_polled),
	PROGRAM(flag_on_other_qp), PROGRAM(flag_between_processes), PROGRAM(read_then_overwrite), PROGRAM(atomic_then_send),
	PROGRAM(read_then_notify), PROGRAM(forward_on_other_qp), PROGRAM(read_back_on_other_qp),
	PROGRAM(xrc_psn_behind), PROGRAM(xrc_mtu_differs), PROGRAM(xrc_too_many_reads),
};

static void too_long(int sig) { (void)sig, _exit(write(2, "timed out\n", 10) < 0 ? 2 : 1); }

int main(int argc, char **argv) {
	fixed = argc == 3 && !strcmp(argv[2], "fixed");
	for (size_t i = 0; i < sizeof programs / sizeof *programs; i++) {
		for (char *p; (p = strchr(programs[i].name, '_'));)
			*p = '-';
		if (argc == 1)
			puts(programs[i].name);
		else if (argc == 2 + fixed && !strcmp(argv[1], programs[i].name)) {
			signal(SIGALRM, too_long), alarm(20);
			if (fixed && programs[i].run == fork_unprotected) /* it has to precede every other verb */
				OK(ibv_fork_init());
			open_device(), programs[i].run(), close_device();
			return 0;
		}
	}
	if (argc > 1)
		fputs("usage: misuse [NAME [fixed]]\n", stderr);
	return argc > 1 ? 2 : 0;
}
