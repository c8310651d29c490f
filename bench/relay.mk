# Benchmarks that import links.py depend on this.
bin/relay: $(wildcard internal/testkit/wanlink/*.go bench/relay/*.go)
	CGO_ENABLED=0 go build -o $@ ./bench/relay
