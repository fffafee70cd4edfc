/* Usage: tcp [HOST]. Without HOST it prints what one connection brings; with it, it sends its input there. */
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct addrinfo *at, hints = { .ai_flags = AI_PASSIVE, .ai_family = AF_INET, .ai_socktype = SOCK_STREAM };
	int s = socket(AF_INET, SOCK_STREAM, 0);
	if (getaddrinfo(argv[1], "7000", &hints, &at))
		return 2;
	if (argc > 1) {
		while (connect(s, at->ai_addr, at->ai_addrlen))
			usleep(10000);
	} else if (bind(s, at->ai_addr, at->ai_addrlen) || listen(s, 1) || (s = accept(s, NULL, NULL)) < 0) {
		return perror("tcp"), 2;
	}
	for (struct pollfd fds[] = { { s, POLLIN }, { 0, POLLIN } }; poll(fds, argc, -1) > 0;) {
		char text[256];
		int from = fds[0].revents ? s : 0, n = read(from, text, sizeof text);
		if (n == 0)
			return 0;
		if (n < 0 || write(from == s ? 1 : s, text, n) != n)
			break;
	}
	return perror("tcp"), 1;
}
