// Usage: gloo DEVICE RANK RANKS GID_INDEX
//
// One rank of gloo's allreduce over its ibverbs transport, with every word checked.
// The ranks meet through files in the working directory.
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/barrier_all_to_all.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

using Context = std::shared_ptr<gloo::rendezvous::Context>;

// gloo's algorithms do not wait for their last sends, yet may not be destroyed before
// those complete. This barrier waits for its own, which follow them on each QP.
struct Drain : gloo::BarrierAllToAll {
	using BarrierAllToAll::BarrierAllToAll;

	void wait()
	{
		run();
		for (auto &buffer : sendBuffers_)
			buffer->waitSend();
	}
};

static unsigned word(int rank, int round, int i)
{
	return (i + 1) * 2654435761u + rank * 1000003u + round * 101u;
}

template <class Allreduce> static void check(const Context &context, int words)
{
	std::vector<unsigned> data(words);
	Allreduce allreduce(context, {data.data()}, words);
	Drain drain(context);

	for (int round = 0; round < 3; round++) {
		for (int i = 0; i < words; i++)
			data[i] = word(context->rank, round, i);
		allreduce.run();
		for (int i = 0; i < words; i++) {
			unsigned sum = 0;

			for (int rank = 0; rank < context->size; rank++)
				sum += word(rank, round, i);
			if (data[i] != sum)
				throw std::runtime_error("word " + std::to_string(i) + " is wrong");
		}
	}
	drain.wait();
}

int main(int, char **argv)
{
	auto device = gloo::transport::ibverbs::CreateDevice({.name = argv[1], .port = 1, .index = std::stoi(argv[4])});
	auto context = std::make_shared<gloo::rendezvous::Context>(std::stoi(argv[2]), std::stoi(argv[3]));
	gloo::rendezvous::FileStore store(".");

	context->connectFullMesh(store, device);
	for (int words : {1000, 250000}) {
		check<gloo::AllreduceRingChunked<unsigned>>(context, words);
		check<gloo::AllreduceHalvingDoubling<unsigned>>(context, words);
	}
	std::puts("checked");
}
