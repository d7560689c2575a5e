# Every module. With go.work, ./... is only the root's.
PACKAGES = ./... ./test/lab/... ./deploy/release/...
# One package at a time, since each starts a control plane. Tests build the programs, so no result is cached.
LAB_TEST = go test -count=1 -p 1 -timeout 60m

.DEFAULT_GOAL := help
.PHONY: help build demo lab test test-unit test-sim test-lab test-lab-first test-lab-second test-alerts
.PHONY: test-failover test-guards test-bounds test-mixed test-vm flakes chaos fuzz lint accuracy bench bench-rollout bench-scale bench-parts

help: ## List the targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "  %-14s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build Refit's programs and the lab's into bin/
	go build -buildvcs=false -o bin/ ./cmd/... ./test/lab/cmd/...

demo: build ## Upgrade a real control plane and nine simulated nodes by two minors
	@exec bin/refit-lab demo --out out/demo.jsonl

lab: build ## Run a lab until Ctrl-C (SCENARIO=FILE for your own)
	@exec bin/refit-lab up $(SCENARIO)

test: test-unit test-sim test-lab ## Run the unit tests, the simulation and the lab tests

# The race detector makes these ten times slower, and finds nothing in code that starts no goroutine.
SEQUENTIAL = /internal/model/|/core$$|/history/(invariant|verify)$$|/test/
test-unit: ## Run the unit tests, with the race detector where there are goroutines
	GOWORK=off nice -n 5 go test -race $$(go list ./... | grep -Ev '$(SEQUENTIAL)')
	nice -n 5 go test $$(go list ./... | grep -E '$(SEQUENTIAL)') ./deploy/release/...

FLAKES ?= ./...
RUN ?= .
COUNT ?= 5
LOAD ?= $(shell getconf _NPROCESSORS_ONLN)
flakes: $(if $(findstring test/lab,$(FLAKES)),build) ## Repeat tests in shuffled order under CPU load (FLAKES=PACKAGES RUN=NAME COUNT=5)
	go test -run '^$$' $(FLAKES) >/dev/null
	@busy=; trap '[ -z "$$busy" ] || kill $$busy' EXIT; trap 'exit 1' INT TERM HUP; \
	n=0; while [ $$((n += 1)) -le $(LOAD) ]; do (while :; do :; done) & busy="$$busy $$!"; done; \
	go test -count=$(COUNT) -shuffle=on -failfast -p 1 -timeout 0 -run '$(RUN)' $(FLAKES)

SEEDS ?= 500
test-sim: ## Run the seeded simulation of faults (SEEDS=500)
	go test -count=1 -timeout 0 -v ./test/sim -run Invariants -seeds $(SEEDS)

test-guards: ## See the simulation fail without each safety guard in turn
	go test -count=1 -timeout 60m -tags guards -v ./test/sim -run MissesNoGuard

# A lab's tests mostly wait, so two labs run at once, each with about half of them.
FIRST_HALF = ^Test[A-D]
test-lab: build ## Run the tests that need a real control plane
	bin/refit-lab fetch 1.30.3 1.31.4 1.32.3 1.33.4 1.34.3
	$(MAKE) --jobs=2 --keep-going --no-print-directory test-lab-first test-lab-second
test-lab-first:
	$(LAB_TEST) -run '$(FIRST_HALF)' ./test/lab/...
test-lab-second:
	$(LAB_TEST) -skip '$(FIRST_HALF)' ./test/lab/...

test-failover: build ## With three NATS replicas: drain their nodes, rotate credentials and reinstall (not in CI)
	$(LAB_TEST) -tags failover -run 'RefitDrainsItsOwnNodes|TheLogOutlastsRotation' ./test/lab/e2e

test-alerts: ## Test the alert rules (needs promtool)
	promtool check rules deploy/chart/alerts.yaml
	promtool test rules deploy/alerts_test.yaml

ROLLOUTS ?= 50
chaos: build ## Run rollouts while real processes are killed, frozen and starved (ROLLOUTS=50)
	$(LAB_TEST) -tags chaos -v ./test/lab/chaos -run Survive -rollouts $(ROLLOUTS)

test-bounds: build ## Measure storage, memory and start-up over 100 rollouts
	$(LAB_TEST) -tags chaos -run '^$$' -bench Hundred -benchtime 1x ./test/lab/chaos

EARLIER ?= $(shell git describe --tags --abbrev=0 2>/dev/null || echo HEAD^)
test-mixed: build ## Run an earlier release's agents with today's services and the reverse, and upgrade its chart (EARLIER=REF)
	rm -rf out/earlier && mkdir -p out/earlier && git archive $(EARLIER) | tar -x -C out/earlier
	cd out/earlier && GOWORK=off go build -buildvcs=false -o bin/ ./cmd/...
	$(LAB_TEST) -tags chaos -v ./test/lab/chaos -run TwoReleases -earlier $(CURDIR)/out/earlier/bin

FUZZTIME ?= 30s
fuzz: ## Fuzz each of Refit's parsers (FUZZTIME=30s)
	@set -e; for package in ./events ./internal/model/version ./internal/dump ./internal/history/verify; do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s $$package; \
		done; \
	done

test-vm: ## Try Refit on real hosts in qemu guests (slow; SCENARIOS=NAME; see docs/vm.md)
	go run -buildvcs=false ./test/lab/vm $(VM_FLAGS) $(SCENARIOS)

lint: ## Run go vet and golangci-lint, and check that the modules are tidy
	for module in . test/lab deploy/release; do GOWORK=off go -C $$module mod tidy -diff || exit 1; done
	nice go vet -tags failover,chaos,guards $(PACKAGES)
	nice golangci-lint run $(PACKAGES)

accuracy: build ## Compare plans with what the real scheduler then does, over 100 random clusters
	$(LAB_TEST) -v ./test/lab/accuracy -run Foretell -first 101 -seeds 100

BENCH = $(LAB_TEST) -v -run '^$$' -benchtime 1x
bench: bench-rollout bench-scale bench-parts ## Run the three below, which takes about 90 minutes

bench-rollout: build ## Race Refit against kubectl and a model of Karpenter, and redraw the charts
	$(BENCH) -bench 'Rollout|OwnDelay' ./test/lab/bench -charts $(CURDIR)/docs

bench-scale: build ## Upgrade 500 and 5,000 nodes, and measure an agent (needs 12 GiB)
	$(BENCH) -bench 'Scale|Agent' ./test/lab/bench

bench-parts: build ## Measure check, plan, replay, conditions, and drain beside kubectl
	go test -run '^$$' -bench 'Check|Plan' -benchtime 1x -p 1 ./internal/cli ./internal/plan
	go test -run '^$$' -bench Replay ./internal/history/verify
	$(BENCH) -bench ConditionDelay -benchtime 20x ./test/lab/e2e
	$(BENCH) -bench Drain ./test/lab/e2e

# docs/install.md and docs/releasing.md describe the variables from here on.
VERSION ?= $(shell git describe --tags --always --dirty)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
ARCHS ?= amd64 arm64
DIST ?= dist
RELEASE = go run -buildvcs=false ./deploy/release -version '$(VERSION)' -dist '$(DIST)' -image '$(IMAGE)'
HELM ?= helm
KUBECTL ?= kubectl
NAMESPACE = refit-system
GITHUB_REPOSITORY ?= refit-k8s/refit
DOWNLOADS ?= https://github.com/$(GITHUB_REPOSITORY)/releases/download/$(VERSION)
CHART = $(DIST)/refit-$(VERSION)-chart.tgz
.PHONY: image chart install dist publish

image: ## Build the image into dist/, and push it if IMAGE=REGISTRY/REPOSITORY is given
	$(RELEASE) image $(ARCHS)

chart: ## Package the chart for that image into dist/, and push it if CHARTS=oci://REGISTRY/PATH is given
	$(if $(CHARTS),$(if $(IMAGE),,$(error A pushed chart must name its image: give IMAGE=registry.example.com/refit too)))
	$(RELEASE) chart
	$(if $(CHARTS),$(HELM) push '$(CHART)' '$(CHARTS)' $(HELM_FLAGS))

# The digest is pinned because a node does not pull a tag again, and two builds of an edited checkout share one.
install: ## Push the image to IMAGE, and install or upgrade the chart in the kubeconfig's cluster (VALUES=FILE)
	$(if $(IMAGE),,$(error Give a repository that you can push to and the nodes can pull from: make install IMAGE=registry.example.com/refit))
	@$(foreach file,VALUES PULL_CONFIG,$(if $($(file)),test -f '$($(file))' || { echo '$(file) names no file: $($(file))' >&2; exit 1; };))
	$(HELM) version --short
	$(KUBECTL) get namespace '$(NAMESPACE)' >/dev/null 2>&1 || $(KUBECTL) create namespace '$(NAMESPACE)'
	$(RELEASE) image $(ARCHS)
	$(RELEASE) chart
	$(KUBECTL) label --overwrite namespace '$(NAMESPACE)' pod-security.kubernetes.io/enforce=privileged
ifdef PULL_CONFIG
	$(KUBECTL) create secret docker-registry refit-pull --from-file=.dockerconfigjson='$(PULL_CONFIG)' --dry-run=client --output yaml \
		| $(KUBECTL) apply --server-side --namespace '$(NAMESPACE)' --filename -
endif
	$(HELM) upgrade --install refit '$(CHART)' --namespace '$(NAMESPACE)' --wait \
		$(if $(VALUES),--values '$(VALUES)',--reset-then-reuse-values) \
		$$($(KUBECTL) get secret refit-pull --namespace '$(NAMESPACE)' >/dev/null 2>&1 && echo '--set=image.pullSecrets[0].name=refit-pull') \
		--set image.repository='$(IMAGE)' --set image.tag="$(VERSION)@$$(cat '$(DIST)/refit-$(VERSION)-image.digest')" $(HELM_FLAGS)

dist: ## Build the archives, the SBOM, the krew manifest and the checksums into dist/
	$(RELEASE) -downloads '$(DOWNLOADS)' dist $(PLATFORMS)

publish: ## Make the GitHub release of the tag VERSION from dist/ (needs gh)
	cd '$(DIST)' && sha256sum --check --quiet 'refit-$(VERSION).sha256' && \
		gh release create '$(VERSION)' --repo '$(GITHUB_REPOSITORY)' --verify-tag $(if $(findstring -,$(VERSION)),--prerelease) \
		--notes 'What changed, and how to upgrade: https://github.com/$(GITHUB_REPOSITORY)/blob/$(VERSION)/CHANGELOG.md' \
		'refit-$(VERSION).sha256' $$(awk '{print $$2}' 'refit-$(VERSION).sha256')
