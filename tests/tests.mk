# The long runs. `make test` has a short form of each.
.PHONY: test-agents test-plugins test-faults test-soak test-earlier fuzz record-surface

# A study of 20 trainings through agents. SITES may name a folder with the UCI heart disease data, as site-0.csv to site-3.csv.
test-agents:
	go test -v -count=1 ./tests/agents -run 'TestAStudy|TestAnIdleAgent' -trainings 20 -idle 30s -sites '$(abspath $(SITES))'

# SEED picks other faults.
test-faults:
	go test -v -count=1 -timeout 1h ./tests/wan -run TestFaults -faults 1000 -jobs 8 -slow -seed $(or $(SEED),1)

test-plugins: programs $(VENV)/ready
	FEDCOMM_TEST_STRICT=1 FEDCOMM_TEST_PYTHON=$(PYTHON) go test -count=1 ./tests/plugins -all-sizes

# The large call is just over 2 GiB, and takes 5 GiB of memory.
test-soak:
	go test -v -count=1 -timeout 1h ./tests/soak -calls 1000000 -cycles 500 -large 268436457

# Runs jobs that mix this tree with the commit RELEASE.
test-earlier:
	@test -n "$(RELEASE)" || { echo "Name a commit or tag: make test-earlier RELEASE=..."; exit 1; }
	rm -rf $(TOOLS)/earlier && mkdir -p $(TOOLS)/earlier
	git archive $(RELEASE) | tar -x -C $(TOOLS)/earlier
	cd $(TOOLS)/earlier && go build -buildvcs=false ./cmd/fedcomm
	go test -count=1 ./tests/promises -run TestReleases -earlier $(TOOLS)/earlier/fedcomm

# Runs each fuzz target for FUZZTIME. Go saves a failing input under testdata/fuzz: commit it with the fix.
# Shrinking each new input is cut short, or it would take nearly all the time of the slower targets.
FUZZTIME ?= 5m
# FUZZ chooses targets by a pattern on "FILE:func NAME", as in FUZZ='tcp|FuzzSums'.
FUZZ ?= .
FUZZWORKERS ?= $(shell getconf _NPROCESSORS_ONLN)
fuzz:
	@targets=$$(git grep -o '^func Fuzz\w*' '*_test.go' | grep -E '$(FUZZ)') || { echo 'No fuzz target matches FUZZ=$(FUZZ).'; exit 1; }; \
	echo "$$targets" | while IFS=': ' read -r file _ target; do \
		echo "$$file: $$target"; \
		go test ./$$(dirname $$file) -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x -parallel $(FUZZWORKERS) </dev/null || exit; \
	done

record-surface: $(VENV)/ready
	FEDCOMM_TEST_PYTHON=$(PYTHON) go test -count=1 ./tests/promises -run TestThePublicSurface -record
