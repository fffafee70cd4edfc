/* What programs expect of rdma_cm. Usage: cm CASE DEVICE-ADDRESS */
#include "cm.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <sys/wait.h>

/* The reasons of a RoCE reject. */
enum { NO_LISTENER = 8, CONSUMER = 28 };

static void binding(void)
{
	const char *deviceless[] = {"0.0.0.0", "127.0.0.1", "::", "::1"};

	for (int i = 0; i < 4; i++) {
		struct rdma_cm_id *id = new_id(server.channel);
		OK(rdma_bind_addr(id, address(deviceless[i], 0)));
		CHECK(!id->verbs && rdma_get_src_port(id) != 0);
		FAILS(rdma_bind_addr(id, address(deviceless[i], 0)), EINVAL);
	}
	struct rdma_cm_id *first = new_id(server.channel), *second = new_id(server.channel);
	OK(rdma_bind_addr(first, address(device_addr, 0)));
	CHECK(first->verbs && first->port_num == 1);
	in_port_t port = rdma_get_src_port(first);
	FAILS(rdma_bind_addr(second, address(device_addr, port)), EADDRINUSE);
	FAILS(rdma_bind_addr(second, address("0.0.0.0", port)), EADDRNOTAVAIL);
	FAILS(rdma_bind_addr(second, address("203.0.113.9", 0)), EADDRNOTAVAIL);
	FAILS(rdma_bind_addr(second, address("2001:db8:77::1", 0)), EADDRNOTAVAIL);
	FAILS(rdma_bind_addr(second, address("::ffff:127.0.0.1", 0)), EADDRNOTAVAIL);
	FAILS(rdma_resolve_addr(second, NULL, address("::ffff:127.0.0.1", port), 2000), ENETUNREACH);
	OK(rdma_destroy_id(first));
	OK(rdma_bind_addr(second, address(device_addr, port)));
}

static void addresses(void)
{
	const char *pairs[][2] = {
		{"0.0.0.0", device_addr}, {"0.0.0.0", "127.0.0.1"}, {"127.0.0.1", "127.0.0.1"},
		{"::", "::1"}, {"::1", "::1"},
	};

	for (int i = 0; i < 5; i++) {
		listen_on(pairs[i][0], 1);
		connect_to(pairs[i][1]);
		transfer(&client, &server, pairs[i][1]);
		struct sockaddr *want = address(pairs[i][1], rdma_get_src_port(listener));
		size_t size = want->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
		OK(memcmp(rdma_get_local_addr(server.id), want, size));
		OK(memcmp(rdma_get_peer_addr(client.id), want, size));
		CHECK(rdma_get_dst_port(server.id) == rdma_get_src_port(client.id));
		destroy(&client);
		destroy(&server);
		OK(rdma_destroy_id(listener));
	}
}

/* A listener on :: takes IPv4 only on RoCE, and there only without AFONLY. */
static void both_families(void)
{
	listen_on("::", 1);
	dial(device_addr, rdma_get_src_port(listener), NULL);
	if (is_iwarp(client.id)) {
		CHECK(EXPECT(client.channel, REJECTED).status == -ECONNRESET);
		return;
	}
	take_request();
	accept_request(NULL);
	CHECK(rdma_get_local_addr(server.id)->sa_family == AF_INET);

	listener = new_id(server.channel);
	OK(rdma_set_option(listener, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &(int){1}, sizeof(int)));
	OK(rdma_bind_addr(listener, address("::", 0)));
	OK(rdma_listen(listener, 1));
	dial(device_addr, rdma_get_src_port(listener), NULL);
	CHECK(EXPECT(client.channel, REJECTED).status == CONSUMER);
}

static void private_data(void)
{
	char big[255] = "too long for a REQ";

	listen_on(device_addr, 1);
	client.id = new_id(client.channel);
	resolve(client.id, device_addr, rdma_get_src_port(listener));
	create_qp(&client, false);
	int room = is_iwarp(client.id) ? 255 : 56;
	if (!is_iwarp(client.id))
		FAILS(rdma_connect(client.id, &(struct rdma_conn_param){big, room + 1}), EINVAL);
	memset(big, 'q', sizeof(big));
	OK(rdma_connect(client.id, &(struct rdma_conn_param){big, room, .responder_resources = 2, .initiator_depth = 3}));

	struct event e = take_request();
	CHECK(e.conn.private_data_len == room && !memcmp(e.data, big, room));
	CHECK(e.conn.responder_resources == 3 && e.conn.initiator_depth == 2);
	e = accept_request(&(struct rdma_conn_param){"welcome", 8, .responder_resources = 3, .initiator_depth = 1});
	CHECK(e.conn.private_data_len >= 8 && !strcmp(e.data, "welcome"));
	/* On iWARP each depth has the other's name, and irdma keeps the IRD that was asked for. */
	if (!is_iwarp(client.id))
		CHECK(e.conn.initiator_depth == 3 && e.conn.responder_resources == 1);
	else
		CHECK(e.conn.responder_resources == 3 && e.conn.initiator_depth == (is_driver(client.id, "irdma") ? 2 : 1));
	transfer(&server, &client, "the acceptor may speak first");
}

static void rejection(void)
{
	listen_on(device_addr, 1);
	in_port_t port = rdma_get_src_port(listener);
	dial(device_addr, port, NULL);
	post_recv(&client);
	OK(rdma_reject(EXPECT(server.channel, CONNECT_REQUEST).id, "full", 5));
	struct event e = EXPECT(client.channel, REJECTED);
	bool siw = is_driver(client.id, "siw");
	CHECK(e.status == (siw ? -ECONNRESET : is_iwarp(client.id) ? -ECONNREFUSED : CONSUMER) && !strcmp(e.data, "full"));
	CHECK(completion(&client) == IBV_WC_WR_FLUSH_ERR);

	dial(device_addr, port, NULL);
	CHECK(readable(server.channel, -1));
	OK(rdma_destroy_id(listener)); /* with the request unread */
	EXPECT(client.channel, REJECTED);
	CHECK(!readable(server.channel, 0));

	prepare_client(device_addr, port);
	if (siw) {
		FAILS(rdma_connect(client.id, NULL), ECONNREFUSED);
		CHECK(!readable(client.channel, 0));
	} else {
		OK(rdma_connect(client.id, NULL));
		CHECK(EXPECT(client.channel, REJECTED).status == (is_iwarp(client.id) ? -ECONNRESET : NO_LISTENER));
	}
}

static void unreachable(void)
{
	dial("198.51.100.77", htons(7471), NULL);
	CHECK(EXPECT(client.channel, UNREACHABLE).status == -ETIMEDOUT);
}

static void disconnect_from(struct end *first, struct end *second, bool at_once)
{
	listen_on(device_addr, 1);
	connect_to(device_addr);
	post_recv(first);
	post_recv(second);
	OK(rdma_disconnect(first->id));
	CHECK(completion(first) == IBV_WC_WR_FLUSH_ERR);
	if (at_once)
		OK(rdma_disconnect(second->id));
	EXPECT(second->channel, DISCONNECTED);
	OK(rdma_disconnect(second->id));
	CHECK(completion(second) == IBV_WC_WR_FLUSH_ERR);
	OK(EXPECT(first->channel, DISCONNECTED).status);
	if (is_iwarp(first->id)) {
		CHECK(!readable(first->channel, 1500) && !readable(second->channel, 0));
	} else {
		EXPECT(first->channel, TIMEWAIT_EXIT);
		EXPECT(second->channel, TIMEWAIT_EXIT);
	}
}

static void client_disconnects(void) { disconnect_from(&client, &server, false); }
static void server_disconnects(void) { disconnect_from(&server, &client, false); }
static void both_disconnect(void) { disconnect_from(&client, &server, true); }

static void move_own_qp(struct end *e, enum ibv_qp_state last)
{
	for (enum ibv_qp_state s = IBV_QPS_INIT; s <= last; s++) {
		struct ibv_qp_attr attr = {.qp_state = s};
		int mask;

		OK(rdma_init_qp_attr(e->id, &attr, &mask));
		OK(ibv_modify_qp(e->qp, &attr, mask));
	}
}

static void own_qp(void)
{
	listen_on(device_addr, 1);
	client.id = new_id(client.channel);
	resolve(client.id, device_addr, rdma_get_src_port(listener));
	create_qp(&client, true);
	move_own_qp(&client, IBV_QPS_INIT);
	OK(rdma_connect(client.id, &(struct rdma_conn_param){.qp_num = client.qp->qp_num, .retry_count = 7}));

	server.id = EXPECT(server.channel, CONNECT_REQUEST).id;
	create_qp(&server, true);
	move_own_qp(&server, IBV_QPS_RTS);
	OK(rdma_accept(server.id, &(struct rdma_conn_param){.qp_num = server.qp->qp_num}));
	if (is_iwarp(client.id)) {
		EXPECT(client.channel, ESTABLISHED);
	} else {
		CHECK(EXPECT(client.channel, CONNECT_RESPONSE).conn.qp_num == server.qp->qp_num);
		move_own_qp(&client, IBV_QPS_RTS);
		OK(rdma_establish(client.id));
	}
	EXPECT(server.channel, ESTABLISHED);
	transfer(&client, &server, "by hand");

	OK(rdma_disconnect(client.id));
	EXPECT(server.channel, DISCONNECTED);
	OK(rdma_disconnect(server.id));
	EXPECT(client.channel, DISCONNECTED);
	if (!is_iwarp(client.id))
		CHECK(query(&client).qp_state == IBV_QPS_RTS && query(&server).qp_state == IBV_QPS_RTS);
}

/* The count that one side gives governs the other's sends. */
static void rnr_retry(void)
{
	listen_on(device_addr, 1);
	dial(device_addr, rdma_get_src_port(listener), &(struct rdma_conn_param){.rnr_retry_count = 7, .retry_count = 7});
	take_request();
	accept_request(&(struct rdma_conn_param){.rnr_retry_count = 0});
	CHECK(query(&server).rnr_retry == 7 && query(&client).rnr_retry == 0);

	post_send(&server, "waits");
	usleep(100000);
	post_recv(&client);
	CHECK(completion(&server) == IBV_WC_SUCCESS && completion(&client) == IBV_WC_SUCCESS);
	post_send(&client, "fails");
	CHECK(completion(&client) == IBV_WC_RNR_RETRY_EXC_ERR);
}

static void nonblocking(void)
{
	struct epoll_event ready = {.events = EPOLLIN};
	struct rdma_cm_event *none;
	int epoll = epoll_create1(0);

	OK(fcntl(client.channel->fd, F_SETFL, O_NONBLOCK));
	OK(epoll_ctl(epoll, EPOLL_CTL_ADD, client.channel->fd, &ready));
	FAILS(rdma_get_cm_event(client.channel, &none), EAGAIN);
	struct rdma_cm_id *ids[3];
	for (int i = 0; i < 3; i++)
		OK(rdma_resolve_addr(ids[i] = new_id(client.channel), NULL, address(device_addr, htons(1)), 2000));
	for (int i = 0; i < 2; i++) {
		CHECK(epoll_wait(epoll, &ready, 1, -1) == 1);
		CHECK(EXPECT(client.channel, ADDR_RESOLVED).id == ids[i]);
	}
	CHECK(epoll_wait(epoll, &ready, 1, -1) == 1);
	OK(rdma_destroy_id(ids[2])); /* and its event with it */
	CHECK(epoll_wait(epoll, &ready, 1, 0) == 0);
	FAILS(rdma_get_cm_event(client.channel, &none), EAGAIN);
}

/* A request beyond the backlog is repeated on RoCE, and refused on iWARP. */
static void backlog(void)
{
	listen_on(device_addr, 2);
	for (int i = 0; i < 3; i++)
		dial(device_addr, rdma_get_src_port(listener), NULL);
	int served = 3;
	if (is_iwarp(listener)) {
		CHECK(EXPECT(client.channel, REJECTED).id == client.id);
		served--;
	}
	struct rdma_cm_id *requests[3];
	for (int i = 0; i < served; i++)
		requests[i] = EXPECT(server.channel, CONNECT_REQUEST).id;
	for (int i = 0; i < served; i++) {
		server.id = requests[i];
		create_qp(&server, false);
		accept_request(NULL);
	}
}

static void migrate(void)
{
	struct rdma_event_channel *old = server.channel;

	listen_on(device_addr, 1);
	dial(device_addr, rdma_get_src_port(listener), NULL);
	CHECK(readable(old, -1));
	CHECK(server.channel = rdma_create_event_channel());
	OK(rdma_migrate_id(listener, server.channel));
	CHECK(!readable(old, 0));
	rdma_destroy_event_channel(old);
	take_request();
	CHECK(server.channel = rdma_create_event_channel());
	OK(rdma_migrate_id(server.id, server.channel));
	accept_request(NULL);
	transfer(&client, &server, "moved");
}

static void options(void)
{
	int on = 1;
	uint8_t tos = 0x60, timeout = 12;
	struct rdma_cm_id *a = new_id(server.channel), *b = new_id(server.channel);

	OK(rdma_set_option(a, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof(on)));
	OK(rdma_set_option(b, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof(on)));
	OK(rdma_bind_addr(a, address(device_addr, 0)));
	OK(rdma_bind_addr(b, address(device_addr, rdma_get_src_port(a))));
	FAILS(rdma_listen(a, 1), EADDRINUSE);
	FAILS(rdma_set_option(a, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &on, sizeof(on)), EINVAL);
	FAILS(rdma_set_option(a, RDMA_OPTION_ID, 99, &on, sizeof(on)), ENOSYS);

	listen_on("0.0.0.0", 1);
	struct rdma_cm_id *v6 = new_id(server.channel);
	FAILS(rdma_bind_addr(v6, address("::", rdma_get_src_port(listener))), EADDRNOTAVAIL);
	OK(rdma_set_option(v6, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on, sizeof(on)));
	OK(rdma_bind_addr(v6, address("::", rdma_get_src_port(listener))));
	OK(rdma_listen(v6, 1));

	client.id = new_id(client.channel);
	OK(rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof(tos)));
	OK(rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof(timeout)));
	resolve(client.id, device_addr, rdma_get_src_port(listener));
	create_qp(&client, false);
	OK(rdma_connect(client.id, NULL));
	take_request();
	accept_request(NULL);
	if (!is_iwarp(client.id)) {
		/* The REQ has the longer of the time-out and the ACK delay, which are far apart here. */
		struct ibv_device_attr device;
		OK(ibv_query_device(client.id->verbs, &device));
		CHECK(query(&client).timeout == timeout);
		CHECK(query(&server).timeout == (device.local_ca_ack_delay > timeout ? device.local_ca_ack_delay : timeout));
		CHECK(query(&client).ah_attr.grh.traffic_class == tos && query(&server).ah_attr.grh.traffic_class == tos);
	}
}

static void edge_triggered(void)
{
	int epoll = epoll_create1(0);
	struct epoll_event ready = {EPOLLIN | EPOLLET};

	OK(epoll_ctl(epoll, EPOLL_CTL_ADD, client.channel->fd, &ready));
	for (int unread = 0; unread < 3; unread++) {
		OK(rdma_resolve_addr(new_id(client.channel), NULL, address(device_addr, 0), 2000));
		CHECK(epoll_wait(epoll, &ready, 1, 5000) == 1);
		CHECK(epoll_wait(epoll, &ready, 1, 0) == 0);
	}
}

static void *create_in_thread(void *unused) { return new_id(client.channel); }

/* A child cannot use its parent's channels, but it can use the contexts that librdmacm has opened. */
static void inheritance(void)
{
	struct rdma_cm_id *id;
	pthread_t thread;
	int status;

	OK(pthread_create(&thread, NULL, create_in_thread, NULL));
	OK(pthread_join(thread, NULL));
	CHECK(rdma_get_devices(NULL));
	if (!fork()) {
		FAILS(rdma_create_id(client.channel, &id, NULL, RDMA_PS_TCP), EACCES);
		CHECK((client.channel = rdma_create_event_channel()) && (server.channel = rdma_create_event_channel()));
		listen_on(device_addr, 1);
		connect_to(device_addr);
		exit(0);
	}
	CHECK(wait(&status) > 0 && status == 0);
	new_id(client.channel);
}

/* Needs a librdmacm that has these two calls. */
static void written_events(void)
{
	enum { ADDRINFO_RESOLVED = 16, USER = 18 };
	int (*resolve_addrinfo)(struct rdma_cm_id *, const char *, const char *, void *) = dlsym(RTLD_DEFAULT, "rdma_resolve_addrinfo");
	int (*write_event)(struct rdma_cm_id *, int, int, uint64_t) = dlsym(RTLD_DEFAULT, "rdma_write_cm_event");
	struct rdma_cm_id *id = new_id(client.channel);

	if (!resolve_addrinfo || !write_event) {
		puts("too old");
		return;
	}
	OK(resolve_addrinfo(id, device_addr, "7471", NULL));
	CHECK(expect(client.channel, ADDRINFO_RESOLVED, __func__, __LINE__).id == id);
	OK(write_event(id, USER, 7, 42));
	struct event e = expect(client.channel, USER, __func__, __LINE__);
	CHECK(e.status == 7 && (uintptr_t)e.conn.private_data == 42);
}

static volatile sig_atomic_t alarms;

static void on_alarm(int signal) { alarms++; }

static void *resolve_after_alarms(void *unused)
{
	while (alarms < 5)
		usleep(1000);
	OK(rdma_resolve_addr(new_id(client.channel), NULL, address(device_addr, htons(1)), 2000));
	return NULL;
}

static void signals(void)
{
	struct rdma_cm_event *none;
	pthread_t thread;

	OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL));
	OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL));
	FAILS(rdma_get_cm_event(client.channel, &none), EINTR);

	OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL));
	alarms = 0;
	OK(pthread_create(&thread, NULL, resolve_after_alarms, NULL));
	EXPECT(client.channel, ADDR_RESOLVED);
	OK(pthread_join(thread, NULL));
}

static void *read_event(void *unused)
{
	EXPECT(client.channel, ADDR_RESOLVED);
	return NULL;
}

/* A cancelled reader takes no event with it. */
static void cancellation(void)
{
	for (int i = 0; i < 10; i++) {
		pthread_t thread;
		void *result;

		OK(pthread_create(&thread, NULL, read_event, NULL));
		usleep(1000 * i);
		OK(pthread_cancel(thread));
		OK(pthread_join(thread, &result));
		CHECK(result == PTHREAD_CANCELED);
		OK(rdma_resolve_addr(new_id(client.channel), NULL, address(device_addr, htons(1)), 2000));
		read_event(NULL);
	}
}

static void *await_fatal(void *context)
{
	struct ibv_async_event e;

	do {
		OK(ibv_get_async_event(context, &e));
		ibv_ack_async_event(&e);
	} while (e.event_type != IBV_EVENT_DEVICE_FATAL);
	return NULL;
}

/* A reset takes the ids that have the device. A wildcard listener serves its successor. */
static void removal(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *bound = new_id(channel);
	pthread_t thread;

	OK(rdma_bind_addr(bound, address(device_addr, 0)));
	OK(rdma_listen(bound, 1));
	listen_on("0.0.0.0", 1);
	connect_to(device_addr);
	post_recv(&server);
	OK(pthread_create(&thread, NULL, await_fatal, bound->verbs));

	OK(system("gsiwd inject reset"));
	OK(pthread_join(thread, NULL));
	CHECK(EXPECT(channel, DEVICE_REMOVAL).id == bound);
	CHECK(EXPECT(client.channel, DEVICE_REMOVAL).id == client.id);
	CHECK(EXPECT(server.channel, DEVICE_REMOVAL).id == server.id);
	CHECK(completion(&server) == IBV_WC_WR_FLUSH_ERR);
	destroy(&client);
	destroy(&server);
	OK(rdma_destroy_id(bound));

	while (rdma_bind_addr(bound = new_id(channel), address(device_addr, 0)) != 0) {
		CHECK(errno == ENODEV);
		OK(rdma_destroy_id(bound));
		usleep(10000);
	}
	connect_to(device_addr);
	transfer(&client, &server, "again");
}

/* Opens and closes connections, of which CM_COUNT says how many. */
static void churn(void)
{
	listen_on(device_addr, 1);
	for (int n = atoi(getenv("CM_COUNT")); n > 0; n--) {
		connect_to(device_addr);
		OK(rdma_disconnect(client.id));
		EXPECT(server.channel, DISCONNECTED);
		destroy(&server);
		EXPECT(client.channel, DISCONNECTED);
		destroy(&client);
	}
}

/* Accepts one connection after another, and says how the first receive of each ended. */
static void sink(void)
{
	listener = new_id(server.channel);
	OK(rdma_bind_addr(listener, address(device_addr, htons(7471))));
	OK(rdma_listen(listener, 8));
	for (;;) {
		struct event e = take_request();
		post_recv(&server);
		OK(rdma_accept(server.id, NULL));
		EXPECT(server.channel, ESTABLISHED);
		enum ibv_wc_status status = completion(&server);
		EXPECT(server.channel, DISCONNECTED);
		destroy(&server);
		printf("%s: %s\n", e.data, status == IBV_WC_SUCCESS ? server.buf : ibv_wc_status_str(status));
		fflush(stdout);
	}
}

/* Connects to 127.0.0.3, and prints the event that results. */
static void call(void)
{
	struct rdma_cm_event *e;

	dial("127.0.0.3", htons(7471), NULL);
	OK(rdma_get_cm_event(client.channel, &e));
	printf("%s %d\n", rdma_event_str(e->event), e->status);
	if (e->event == RDMA_CM_EVENT_ESTABLISHED)
		EXPECT(client.channel, DISCONNECTED);
}

#define CASE(name) {#name, name}

static const struct {
	const char *name;
	void (*run)(void);
} cases[] = {
	CASE(binding), CASE(addresses), CASE(private_data), CASE(rejection), CASE(unreachable),
	CASE(client_disconnects), CASE(server_disconnects), CASE(both_disconnect), CASE(own_qp),
	CASE(rnr_retry), CASE(nonblocking), CASE(backlog), CASE(migrate), CASE(options), CASE(signals),
	CASE(cancellation), CASE(removal), CASE(churn), CASE(both_families), CASE(edge_triggered),
	CASE(inheritance), CASE(written_events), CASE(sink), CASE(call),
};

int main(int argc, char **argv)
{
	CHECK(argc == 3);
	device_addr = argv[2];
	CHECK(client.channel = rdma_create_event_channel());
	CHECK(server.channel = rdma_create_event_channel());
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		if (!strcmp(argv[1], cases[i].name)) {
			cases[i].run();
			return 0;
		}
	}
	fprintf(stderr, "there is no case %s\n", argv[1]);
	return 2;
}
