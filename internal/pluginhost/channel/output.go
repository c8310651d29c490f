package channel

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/internal/sys/linewriter"
	"github.com/fedcomm/fedcomm/internal/sys/terminal"
)

// output passes what a plugin prints to the host's log.
type output struct {
	log     hclog.Logger
	mu      sync.Mutex
	last    string
	crashed bool
}

func (o *output) writer(plain hclog.Level) *linewriter.Writer {
	return linewriter.NewWriter(func(line string) { o.line(plain, line) })
}

// line logs hclog's JSON at its own level, and other text at the level plain.
func (o *output) line(plain hclog.Level, line string) {
	var entry map[string]any
	decoder := json.NewDecoder(strings.NewReader(line))
	decoder.UseNumber() // or large counts would print as 1e+06
	if decoder.Decode(&entry) == nil {
		message, _ := entry["@message"].(string)
		name, _ := entry["@level"].(string)
		if level := hclog.LevelFromString(name); level != hclog.NoLevel {
			var fields []any
			for _, key := range slices.Sorted(maps.Keys(entry)) {
				if !strings.HasPrefix(key, "@") {
					fields = append(fields, key, entry[key])
				}
			}
			o.log.Log(level, terminal.Printable(message), fields...)
			return
		}
	}
	o.mu.Lock()
	// The first line of a crash says more than the stack trace after it.
	if !o.crashed && strings.TrimSpace(line) != "" {
		o.last = fmt.Sprintf("%.200s", line)
		o.crashed = strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ")
	}
	if o.crashed {
		plain = hclog.Error
	}
	o.mu.Unlock()
	o.log.Log(plain, terminal.Printable(strings.ReplaceAll(line, "\t", " ")))
}

func (o *output) lastWords() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.last
}
