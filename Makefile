GO ?= go
PREFIX ?= /usr/local
DIST ?= dist

VERSION ?= $(shell packaging/version)

# This tree may lie inside another project's workspace.
export GOWORK := off
BUILD = CGO_ENABLED=0 $(GO) build -trimpath -buildvcs=false -ldflags '-w -X main.release=$(VERSION)'

LINT_VERSION := v2.15.0
LINT := bin/golangci-lint-$(LINT_VERSION)/golangci-lint
NEW_RDMA_CORE := 65
NEW_UCX := 1.22

# Every build tag in the tree, so that vet and the linter see all the code.
TAGS := full,interop,soak,bench

UNIT_PACKAGES = $(shell GOWORK=off $(GO) list ./... | grep -v '^gsiw/tests')

.PHONY: build fuzz install dist demo deps test test-full test-checked test-race test-seeds soak interop bench lint cross clean

build:
	$(BUILD) -o bin/gsiwd ./cmd/gsiwd

# Root's PATH often lacks Go, so "sudo make install" takes what "make" has built.
install: $(if $(shell command -v $(GO)),build,bin/gsiwd)
	packaging/install bin/gsiwd '$(DESTDIR)' '$(PREFIX)'

dist: build
	for arch in amd64 arm64; do \
		GOARCH=$$arch $(BUILD) -o bin/$$arch/gsiwd ./cmd/gsiwd && \
		packaging/dist bin/$$arch/gsiwd $$arch '$(VERSION)' '$(abspath $(DIST))' || exit; \
	done

demo: build
	@scripts/install-packages demo
	bin/gsiwd run -- sh -c 'ibv_rc_pingpong -g 1 -c & sleep 1; ibv_rc_pingpong -g 1 -c localhost'
	@echo "Again, and the device resets at the 100th send. Both sides should see their requests flushed:"
	bin/gsiwd run --strict --fault reset,after=99 -- sh -c 'ibv_rc_pingpong -g 1 & sleep 1; ! ibv_rc_pingpong -g 1 localhost && ! wait $$!'

deps:
	@scripts/install-packages demo test test-full

# The end-to-end tests build gsiwd themselves, unseen by Go's test cache.
test:
	@scripts/install-packages demo test
	$(GO) test $(UNIT_PACKAGES)
	$(GO) test -count=1 -timeout 20m ./tests/...

# The longer runs: tests named TestFull..., in files with the build tag "full".
# Then the quick programs under --check, and every provider again, as a recent rdma-core has it, and a recent UCX.
test-full: deps
	$(GO) test -count=1 -timeout 45m -tags full -run '^TestFull' ./...
	GSIW_TEST_CHECK=1 $(GO) test -count=1 -run '^Test(Frameworks|ProviderPrograms)$$/^(rxe|mlx5)$$' ./tests
	core=$$(scripts/install-rdma-core $(NEW_RDMA_CORE) ucx=$(NEW_UCX)) && \
		GSIW_TEST_RDMA_CORE=$$core $(GO) test -count=1 -timeout 20m -run '^Test(Provider|Verbs)' ./tests && \
		GSIW_TEST_RDMA_CORE=$$core $(GO) test -count=1 -timeout 20m -tags full -run 'Frameworks/./^ucx|Gloo' ./tests

# The programs of docs/compatibility.md under --check, on every profile.
CHECKED := ^Test(Full)?((Mlx5)?Frameworks|Provider(Efa)?Programs|ProviderMlx5(UCX|PerftestOnDC)|EfaOnNewLibfabric|EfaOnUCX|CMPrograms|CMMulticast|GlooAllreduce|MPICH|CephPutAndGet|QEMUMigration)$$
test-checked: deps
	GSIW_TEST_CHECK=1 $(GO) test -count=1 -timeout 45m -tags full -run '$(CHECKED)' ./tests
	GSIW_TEST_CHECK=1 $(GO) test -count=1 -tags full -run '^TestFullPyverbs$$/^rxe$$' ./tests

# Real programs under load, on every profile. GSIW_SOAK_SCALE=0.1 cuts each count to a tenth.
soak:
	@scripts/install-packages demo test
	$(GO) test -count=1 -timeout 60m -tags soak -v -run '^TestSoak' ./tests

# The programs of tests/c/misuse.c under many seeds, on every profile. GSIW_SOAK_SCALE applies.
test-seeds:
	@scripts/install-packages demo test
	$(GO) test -count=1 -timeout 6h -tags soak -run '^TestSeedsOfCheck' ./tests

FUZZTIME ?= 10m
fuzz:
	scripts/fuzz $(FUZZTIME)

test-race:
	@scripts/install-packages test
	CGO_ENABLED=1 $(GO) test -race -timeout 20m $(UNIT_PACKAGES)

# Against Linux's rxe and siw, in a virtual machine: see docs/interop.md.
interop:
	@scripts/install-packages demo test interop
	$(GO) test -count=1 -timeout 90m -tags interop -v ./tests/interop ./tests/differential/...

# Each case beside its peer: see docs/performance.md. CASES is a regular expression, and CHART an SVG file to write.
ROUNDS ?= 5
bench:
	@scripts/install-packages demo test interop bench
	$(GO) test -C tests/bench -timeout 60m -tags bench -cases '$(CASES)' -rounds $(ROUNDS) -chart '$(abspath $(CHART))'

lint: $(LINT)
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	$(GO) vet -tags $(TAGS) ./...
	$(LINT) run --build-tags $(TAGS) ./...

$(LINT):
	GOBIN=$(abspath $(@D)) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

cross:
	GOARCH=arm64 $(BUILD) -o bin/arm64/gsiwd ./cmd/gsiwd
	CGO_ENABLED=0 GOARCH=arm64 $(GO) vet -tags $(TAGS) ./...

clean:
	rm -rf bin dist
