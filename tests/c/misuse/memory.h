/* ---- Buffers that still belong to the NIC ---- */
static void refill(int pause) { /* a send buffer is written again before its completion is polled */
	pair(), receive(&b, 0);
	memset(a.buf, 1, MSG), send_to_b(0);
	if (pause)
		other_work();
	if (fixed)
		done(a.scq);
	memset(a.buf, 2, MSG);
	if (!fixed)
		done(a.scq);
	done(b.rcq), CHECK(all(b.buf, 1, MSG));
}
static void send_buffer_reused(void) { refill(0); }
static void send_buffer_reused_later(void) { refill(1); }

static void read_used_early(void) { /* a pause stands in for the completion */
	pair(), memset(b.buf, 1, MSG), read_b(0, MSG), other_work();
	if (fixed)
		done(a.scq);
	CHECK(all(a.buf, 1, MSG));
	if (!fixed)
		done(a.scq);
}

static void recvs_overlap(void) { /* harmless while only one message is in flight */
	pair(), receive(&b, 0), receive(&b, fixed ? MSG : MSG / 2);
	for (int i = 1; i <= 2; i++)
		memset(a.buf, i, MSG), send_to_b(0), done(a.scq), CHECK(all(b.buf + done(b.rcq), i, MSG));
}

static void unsignalled_buffer_reused(void) { /* only a later completion says that it has gone */
	pair(), receive(&b, 0), receive(&b, MSG), memset(a.buf, 1, MSG);
	post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, MSG), other_work();
	if (!fixed)
		a.buf[MSG / 2] = 2;
	send_to_b(MSG), done(a.scq), a.buf[MSG / 2] = 3;
}

static void reused_after_delivery(void) { /* the peer's completion stands in for its own */
	pair(), receive(&b, 0), send_to_b(0), done(b.rcq);
	if (fixed)
		done(a.scq);
	memset(a.buf, 2, MSG);
	if (!fixed)
		done(a.scq);
}

static void read_target_cleared(void) {
	pair(), memset(a.buf, 9, MSG);
	if (fixed)
		memset(a.buf, 0, MSG);
	read_b(0, MSG), other_work();
	if (!fixed)
		memset(a.buf, 0, MSG);
	done(a.scq);
}

static void recv_buffer_cleared(void) { /* harmless while the peer is slow */
	pair(), memset(b.buf, fixed ? 0 : 9, MSG), receive(&b, 0), other_work();
	if (!fixed)
		memset(b.buf, 0, MSG);
	send_to_b(0), done(a.scq), done(b.rcq);
}

static void recv_used_early(void) { /* a pause stands in for the completion */
	pair(), receive(&b, 0), memset(a.buf, 1, MSG), send_to_b(0), other_work();
	if (fixed)
		done(b.rcq);
	CHECK(all(b.buf, 1, MSG)), done(a.scq);
}

static void send_from_posted_recv(void) { /* a ping-pong with one buffer */
	pair(), receive(&a, fixed ? MSG : 0), receive(&b, 0), send_to_b(0), done(a.scq), done(b.rcq);
}

/* ---- Registrations that no longer match the address space ---- */
static void stale_after_munmap(void) { /* a cache finds the old region by its address */
	pair(), one_write(1);
	if (fixed)
		dereg(&a);
	OK(munmap(a.buf, BUF)), CHECK(map(a.buf) == a.buf);
	if (fixed)
		reg(&a);
	one_write(2);
}

/* Registers what `make` returns, sends from it, has `lose` do its worst, and sends again. */
static void survives(uint8_t *(*make)(void), void (*lose)(void)) {
	pair(), dereg(&a), a.buf = make(), reg(&a), one_write(1);
	if (fixed)
		dereg(&a);
	lose();
	if (fixed)
		reg(&a);
	one_write(2);
}
static uint8_t *private_pages(void) { return map(NULL); }
static void replace(void) { CHECK(mmap(a.buf, BUF, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == a.buf); }
static void discard(void) { OK(madvise(a.buf, BUF, MADV_DONTNEED)); }
static void stale_after_mmap(void) { survives(private_pages, replace); }
static void stale_after_madvise(void) { survives(private_pages, discard); }

static uint8_t *hemmed_in(void) { /* it cannot grow where it is */
	uint8_t *p = mmap(NULL, 2 * BUF, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	OK(mprotect(p, BUF, PROT_READ | PROT_WRITE));
	return p;
}
static void grow(void) { CHECK(mremap(a.buf, BUF, 8 * BUF, MREMAP_MAYMOVE) != MAP_FAILED), map(a.buf); }
static void stale_after_mremap(void) { survives(hemmed_in, grow); }

static uint8_t *heap(void) { return (uint8_t *)sbrk(BUF + 65536) + 65536; }
static void shrink_heap(void) { CHECK(sbrk(0) == a.buf + BUF), sbrk(-BUF - 65536), heap(); }
static void stale_after_brk(void) { survives(heap, shrink_heap); }

static uint8_t *segment_at(void *at) {
	int id = shmget(IPC_PRIVATE, BUF, 0600);
	void *p = shmat(id, at, 0);
	OK(shmctl(id, IPC_RMID, NULL));
	return p;
}
static uint8_t *segment(void) { return segment_at(NULL); }
static void detach(void) { OK(shmdt(a.buf)), CHECK(segment_at(a.buf) == a.buf); }
static void stale_after_shmdt(void) { survives(segment, detach); }

static int file;
static uint8_t *file_at(void *at) { return mmap(at, BUF, PROT_READ | PROT_WRITE, MAP_SHARED | (at ? MAP_FIXED : 0), file, 0); }
static uint8_t *shared_pages(void) {
	file = memfd_create("pages", 0), OK(ftruncate(file, BUF));
	return file_at(NULL);
}
static void truncate_file(void) { OK(ftruncate(file, 0)), OK(ftruncate(file, BUF)); }
static void stale_after_ftruncate(void) { survives(shared_pages, truncate_file); }

static void stale_after_hole(void) { /* the twin does all that leaves a file's pages where they are */
	pair(), dereg(&a), a.buf = shared_pages(), reg(&a), one_write(1);
	if (fixed)
		discard(), OK(munmap(a.buf, BUF)), CHECK(file_at(a.buf) == a.buf), OK(ftruncate(file, 2 * BUF));
	OK(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, fixed ? BUF / 2 : 0, BUF / 2)), one_write(2);
}

static void stale_at_peer(void) { /* the twin loses only pages that nobody uses */
	pair(), OK(madvise(b.buf + (fixed ? BUF / 2 : 0), BUF / 4, MADV_DONTNEED)), one_write(1);
}

static void fork_unprotected(void) { /* before Linux 5.12, the parent's next store could leave the NIC with the child's page */
	int hold[2];
	char byte;
	pair(), one_write(1), OK(pipe(hold));
	pid_t child = fork();
	if (!child)
		close(hold[1]), _exit(read(hold[0], &byte, 1) != 0);
	one_write(2), close(hold[1]), CHECK(waitpid(child, NULL, 0) == child);
}
