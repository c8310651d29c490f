// Command relay puts a simulated link in front of a server, for the benchmarks.
// It prints the address to dial, answers each line of its input with its counts as
// JSON, and exits when its input ends. bench/links.py drives it.
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"time"

	"github.com/fedcomm/fedcomm/internal/testkit/wanlink"
)

func main() {
	// LightGBM retries a refused connection, but not one that a relay took and then reset.
	link := wanlink.Link{Patience: 30 * time.Second}
	flag.DurationVar(&link.RoundTrip, "round-trip", 0, "round-trip time")
	flag.Float64Var(&link.Rate, "rate", 0, "bits a second each way (default: no limit)")
	flag.BoolVar(&link.Shared, "shared", false, "all connections share the rate")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("usage: relay [flags] HOST:PORT")
	}
	debug.SetGCPercent(400) // leave the CPU to what is being measured
	r, err := wanlink.Start(flag.Arg(0), link)
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	fmt.Println(r.Address())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if err := json.NewEncoder(os.Stdout).Encode(r.Counts()); err != nil {
			log.Fatal(err)
		}
	}
}
