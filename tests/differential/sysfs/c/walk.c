/* walk DEVICE: prints what an ordinary user sees of an RDMA device in /sys, in /dev and
 * through iproute2. Each line is a question, a tab and its answer. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <linux/openat2.h>
#include <rdma/rdma_cma.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#define LEN(array) (sizeof(array) / sizeof *(array))
#define MUST(x) ({ __auto_type v = (x); if (!v) perror(#x), exit(1); v; })

typedef const char *text;

static text device;

__attribute__((format(printf, 1, 2))) static char *str(text format, ...)
{
	char *s;
	va_list args;
	va_start(args, format);
	MUST(vasprintf(&s, format, args) >= 0);
	va_end(args);
	return s;
}

static text failure(void) { return strerrorname_np(errno); }
static text done(long result) { return result < 0 ? failure() : "ok"; }

static text bytes(char *data, ssize_t n)
{
	if (n < 0)
		return failure();
	for (ssize_t i = 0; i < n; i++)
		if (data[i] < ' ')
			data[i] = data[i] == '\n' ? '$' : '?';
	return str("\"%.*s\"", (int)n, data);
}

static text status(int result, const struct stat *st)
{
	if (result < 0)
		return failure();
	text common = str("%o %u:%u", st->st_mode, st->st_uid, st->st_gid);
	if (S_ISCHR(st->st_mode))
		return str("%s device %u:%u", common, major(st->st_rdev), minor(st->st_rdev));
	return S_ISDIR(st->st_mode) ? common : str("%s size %ld", common, st->st_size);
}

static text content(int fd)
{
	char data[4096];
	return bytes(data, read(fd, data, sizeof data));
}

/* ---- The trees ---- */

static int undotted(const struct dirent *e) { return e->d_name[0] != '.'; }

static void walk(text path)
{
	char target[PATH_MAX];
	struct stat st;
	struct dirent **entries;
	printf("%s\t%s", path, status(lstat(path, &st), &st));
	if (S_ISLNK(st.st_mode)) {
		printf(" -> %s", bytes(target, readlink(path, target, sizeof target)));
	} else if (S_ISREG(st.st_mode)) {
		int fd = open(path, O_RDONLY);
		printf(" %s", fd < 0 ? str("open: %s", failure()) : content(fd));
		close(fd);
	}
	puts("");
	int n = S_ISDIR(st.st_mode) ? scandir(path, &entries, undotted, versionsort) : 0;
	for (int i = 0; i < n; i++) {
		text name = entries[i]->d_name, child = str("%s/%s", path, name);
		if (lstat(child, &st) || IFTODT(st.st_mode) != entries[i]->d_type)
			printf("type of %s\t%d\n", child, entries[i]->d_type);
		if (atoi(name) <= 32) /* the rest of a long table is alike */
			walk(child);
	}
}

/* lists says whether, and as what, a directory lists a name: at first, after a rewind,
 * and through a copy of its descriptor. It reads an entry or two at a time. */
static text lists(text dir, text name)
{
	text answer = "";
	int fd = open(dir, O_RDONLY | O_DIRECTORY);
	for (int pass = 0; pass < 3; pass++) {
		_Alignas(struct dirent64) char records[96];
		for (ssize_t n; (n = getdents64(fd, records, sizeof records)) > 0;)
			for (struct dirent64 *e = (void *)records; (char *)e < records + n; e = (void *)((char *)e + e->d_reclen))
				if (!strcmp(e->d_name, name))
					answer = str("%s[type %d]", answer, e->d_type);
		lseek(fd, 0, SEEK_SET);
		if (pass == 1) {
			int copy = dup(fd);
			close(fd), fd = copy;
		}
	}
	close(fd);
	return answer;
}

/* ---- Calls on a path ---- */

#define AT(name) static text name(int dir, text path, int arg)

AT(do_open)
{
	struct stat st;
	int fd = openat(dir, path, arg, 0644);
	text answer = status(fd < 0 ? fd : fstat(fd, &st), &st);
	close(fd);
	return answer;
}

AT(do_openat2)
{
	struct open_how how = { .resolve = arg };
	int fd = syscall(SYS_openat2, dir, path, &how, sizeof how);
	text answer = done(fd);
	close(fd);
	return answer;
}

AT(do_stat)
{
	struct stat st;
	return status(fstatat(dir, path, &st, arg), &st);
}

AT(do_statx)
{
	struct statx st;
	return statx(dir, path, arg, STATX_BASIC_STATS, &st) ? failure() : str("%o %u %u", st.stx_mode, st.stx_uid, st.stx_rdev_major);
}

AT(do_readlink)
{
	char target[PATH_MAX];
	return bytes(target, readlinkat(dir, path, target, arg));
}

AT(do_access) { return done(faccessat(dir, path, arg, 0)); }
AT(do_laccess) { return done(faccessat(dir, path, arg, AT_SYMLINK_NOFOLLOW | AT_EACCESS)); }
AT(do_mkdir) { return done(mkdirat(dir, path, arg)); }
AT(do_unlink) { return done(unlinkat(dir, path, arg)); }
AT(do_chmod) { return done(fchmodat(dir, path, arg, 0)); }
AT(do_rename) { return done(renameat2(dir, path, dir, str("%s.new", path), arg)); }
AT(do_chown) { return done(fchownat(dir, path, arg, arg, 0)); }
AT(do_touch) { return done(utimensat(dir, path, NULL, arg)); }
AT(do_mknod) { return done(mknodat(dir, path, arg, 0)); }
AT(do_symlink) { (void)arg; return done(symlinkat("target", dir, path)); }

#define CALL(name, arg) { #name " " #arg, do_##name, arg }
static const struct { text name; text (*run)(int, text, int); int arg; } calls[] = {
	CALL(open, O_RDONLY), CALL(open, O_WRONLY), CALL(open, O_RDWR), CALL(open, O_TRUNC), CALL(open, O_CREAT),
	CALL(open, O_RDWR | O_CREAT | O_EXCL), CALL(open, O_WRONLY | O_CREAT | O_APPEND), CALL(open, O_DIRECTORY),
	CALL(open, O_NOFOLLOW), CALL(open, O_NOFOLLOW | O_NOCTTY | O_DIRECTORY), CALL(open, O_PATH | O_RDWR), CALL(open, O_PATH | O_NOFOLLOW),
	CALL(open, O_NONBLOCK | O_CLOEXEC), CALL(open, O_DIRECT), CALL(open, O_NOATIME), CALL(open, O_TMPFILE | O_RDWR),
	CALL(openat2, 0), CALL(openat2, RESOLVE_NO_SYMLINKS),
	CALL(stat, 0), CALL(stat, AT_SYMLINK_NOFOLLOW), CALL(statx, 0), CALL(statx, AT_SYMLINK_NOFOLLOW),
	CALL(readlink, PATH_MAX), CALL(readlink, 4), CALL(readlink, 0),
	CALL(access, F_OK), CALL(access, R_OK), CALL(access, W_OK), CALL(access, X_OK), CALL(access, 8), CALL(laccess, W_OK),
	CALL(mkdir, 0755), CALL(unlink, 0), CALL(unlink, AT_REMOVEDIR), CALL(chmod, 0600), CALL(rename, 0),
	CALL(chown, 0), CALL(touch, 0), CALL(symlink, 0), CALL(mknod, S_IFIFO),
};

/* at_calls makes each call in each way of naming a path. A way whose answer is that of the
 * plain absolute path is not printed. */
static void at_calls(text parent, text name)
{
	text path = str("%s/%s", parent, name);
	int parent_fd = open(parent, O_RDONLY | O_DIRECTORY), other = open("/proc", O_RDONLY | O_DIRECTORY);
	const struct { text name; int dir; text path; } ways[] = {
		{ "with -1", -1, path }, { "with descriptor 0", 0, path }, { "with another directory", other, path },
		{ "from its parent", parent_fd, name }, { "from the working directory", AT_FDCWD, name },
	};
	MUST(parent_fd >= 0 && !chdir(parent));
	for (size_t c = 0; c < LEN(calls); c++) {
		text plain = calls[c].run(AT_FDCWD, path, calls[c].arg);
		printf("%s: %s\t%s\n", path, calls[c].name, plain);
		for (size_t w = 0; w < LEN(ways); w++) {
			text answer = calls[c].run(ways[w].dir, ways[w].path, calls[c].arg);
			if (strcmp(answer, plain))
				printf("%s: %s %s\t%s\n", path, calls[c].name, ways[w].name, answer);
		}
	}
	MUST(!chdir("/"));
	close(parent_fd), close(other);
}

#define ASK(question, answer) printf("%s: %s\t%s\n", path, question, answer)

static text file_system(int result, const struct statfs *st) { return result ? failure() : str("%lx", st->f_type); }

static void plain_calls(text path)
{
	char data[PATH_MAX];
	struct statfs fs;
	ASK("realpath", realpath(path, data) ?: failure());
	ASK("statfs", file_system(statfs(path, &fs), &fs));
	ASK("getxattr", done(getxattr(path, "user.a", data, sizeof data)));
	ASK("lgetxattr", done(lgetxattr(path, "security.selinux", data, sizeof data)));
	ASK("listxattr", bytes(data, listxattr(path, data, sizeof data)));
	ASK("chdir", chdir(path) ? failure() : getcwd(data, sizeof data));
	MUST(!chdir("/"));
}

static void descriptor_calls(text path)
{
	char data[PATH_MAX];
	struct statfs fs;
	int fd = open(path, O_RDONLY);
	if (fd < 0)
		return;
	/* A read of rdma_cm's pipe would wait for an event. */
	MUST(!fcntl(fd, F_SETFL, O_NONBLOCK));
	ASK("fd read 3", bytes(data, read(fd, data, 3)));
	ASK("fd pread 0", bytes(data, pread(fd, data, 64, 0)));
	ASK("fd pread 2", bytes(data, pread(fd, data, 64, 2)));
	ASK("fd read on", bytes(data, read(fd, data, 64)));
	ASK("fd read after rewind", lseek(fd, 0, SEEK_SET) ? failure() : bytes(data, read(fd, data, 64)));
	ASK("fd write", done(write(fd, "1", 1)));
	ASK("fd mmap", mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0) == MAP_FAILED ? failure() : "ok");
	ASK("fd getdents", done(getdents64(fd, data, sizeof data)));
	ASK("fd fstatfs", file_system(fstatfs(fd, &fs), &fs));
	ASK("fd fchmod", done(fchmod(fd, 0600)));
	ASK("fd name", bytes(data, readlink(str("/proc/self/fd/%d", fd), data, sizeof data)));
	ASK("fd fchdir", fchdir(fd) ? failure() : getcwd(data, sizeof data));
	MUST(!chdir("/"));
	close(fd);
}

/* ---- iproute2 ---- */

static void rdma(text words)
{
	char *line = NULL;
	size_t size = 0;
	FILE *out = MUST(popen(str("rdma %s 2>&1; echo status $?", words), "r"));
	printf("rdma %s\t", words);
	for (ssize_t n; (n = getline(&line, &size, out)) > 0;)
		if (!strstr(line, " comm [")) /* what the kernel holds for itself */
			printf("%.*s$", (int)n - 1, line);
	puts("");
	pclose(out);
}

static void netlink(void)
{
	static text questions[] = {
		"dev", "-d dev", "link", "-d link", "system", "resource",
		"resource show ctx", "resource show pd", "resource show cq", "resource show mr", "resource show srq",
		"resource show qp", "-d resource show qp", "resource show cm_id", "-r resource show mr",
		"statistic", "statistic mode", "statistic mode supported", "statistic mr", "statistic qp show", "statistic qp mode",
		"dev show none", "system set netns shared",
	}, about_device[] = {
		"dev show %s", "link show %s/1", "link show %s/2", "resource show %s", "resource show qp link %s/1 lqpn 99999",
		"resource show mr dev %s mrn 99999", "statistic show link %s/1", "statistic mode link %s/1",
		"statistic mr show dev %s", "statistic qp show link %s/1 cntn 1", "statistic qp mode link %s/1",
		"statistic qp set link %s/1 auto type on", "statistic qp unbind link %s/1 cntn 1",
		"statistic unset link %s/1 optional-counters", "dev set %s name other", "link delete %s",
	};
	struct rdma_cm_id *id;
	struct sockaddr_in addr = { AF_INET, htons(7471), { htonl(0xc0000202) }, { 0 } };
	MUST(!rdma_create_id(MUST(rdma_create_event_channel()), &id, NULL, RDMA_PS_TCP));
	MUST(!rdma_bind_addr(id, (void *)&addr) && !rdma_listen(id, 1));
	struct ibv_pd *pd = MUST(ibv_alloc_pd(id->verbs));
	struct ibv_qp_init_attr qp = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	qp.send_cq = qp.recv_cq = MUST(ibv_create_cq(id->verbs, 15, NULL, NULL, 0));
	qp.srq = MUST(ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } }));
	MUST(ibv_reg_mr(pd, &addr, sizeof addr, 0));
	for (int i = 0; i < 2; i++) {
		struct ibv_qp_attr init = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
		MUST(!ibv_modify_qp(MUST(ibv_create_qp(pd, &qp)), &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	}
	for (size_t i = 0; i < LEN(questions); i++)
		rdma(questions[i]);
	for (size_t i = 0; i < LEN(about_device); i++)
		rdma(str(about_device[i], device));
}

int main(int argc, char **argv)
{
	MUST(argc == 2 && geteuid() != 0 && !chdir("/"));
	device = argv[1];
	text class = "/sys/class/infiniband", dir = str("/sys/devices/virtual/infiniband/%s", device);
	const text roots[][2] = {
		{ "/dev", "infiniband" }, { "/sys/class", "infiniband" }, { "/sys/class", "infiniband_verbs" },
		{ "/sys/class/misc", "rdma_cm" }, { "/sys/dev/char", "231:192" }, { "/sys/devices/virtual", "infiniband" },
		{ "/sys/devices/virtual", "infiniband_verbs" }, { "/sys/devices/virtual/misc", "rdma_cm" },
	}, subjects[][2] = {
		{ "/sys/class", "infiniband" }, { class, device }, { class, str("%s/", device) }, { class, "none" }, { class, "none/none" },
		{ class, str("%s/../../misc/rdma_cm/abi_version", device) }, { class, "../../kernel" },
		{ dir, "node_type" }, { dir, "node_type/" }, { dir, "node_desc" }, { dir, "ports" }, { dir, "ports/1/gid_attrs/types/9" },
		{ "/dev", "infiniband/uverbs0" }, { "/dev/infiniband", "rdma_cm" }, { "/dev/infiniband", "none" },
	};
	for (size_t i = 0; i < LEN(roots); i++) {
		printf("%s lists %s\t%s\n", roots[i][0], roots[i][1], lists(roots[i][0], roots[i][1]));
		walk(str("%s/%s", roots[i][0], roots[i][1]));
	}
	for (size_t i = 0; i < LEN(subjects); i++) {
		text path = str("%s/%s", subjects[i][0], subjects[i][1]);
		at_calls(subjects[i][0], subjects[i][1]), plain_calls(path), descriptor_calls(path);
	}
	netlink();
	return 0;
}
