package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/child"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/policy"
)

// inspection is the task of a process that reads a data set.
type inspection struct {
	Dir     string
	Dataset policy.Dataset
}

// Inspect is that process. It takes its task as JSON, and prints a profile.
func Inspect(ctx context.Context, task string, out io.Writer) error {
	var i inspection
	if err := json.Unmarshal([]byte(task), &i); err != nil {
		return err
	}
	profile, err := i.Dataset.Read(ctx, i.Dir)
	if err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(profile)
}

// profiles keeps each data set's profile until one of its files changes.
// A child process reads them, so no file can take the agent down or fill its memory.
type profiles struct {
	policy     *policy.Policy
	executable string

	mu    sync.Mutex
	known map[string]stamped
}

type stamped struct {
	stamp   string
	profile *policy.Profile
}

func (p *profiles) get(ctx context.Context, dataset string) (*policy.Profile, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	stamp := ""
	for _, path := range p.policy.Files(dataset) {
		file, err := os.Stat(path)
		if err != nil {
			return nil, fmt.Errorf("data set %s: %w; correct the policy's path", dataset, err)
		}
		stamp += fmt.Sprintln(file.Size(), file.ModTime())
	}
	if p.known[dataset].stamp == stamp {
		return p.known[dataset].profile, nil
	}
	profile, err := p.inspect(ctx, dataset)
	if err != nil {
		return nil, fmt.Errorf("data set %s: %w", dataset, err)
	}
	p.known[dataset] = stamped{stamp, profile}
	return profile, nil
}

func (p *profiles) inspect(ctx context.Context, dataset string) (*policy.Profile, error) {
	ctx, cancel := context.WithTimeout(ctx, max(p.policy.MaxTime.Duration, requestLimit))
	defer cancel()
	task, err := json.Marshal(inspection{p.policy.Dir, p.policy.Datasets[dataset]})
	if err != nil {
		return nil, err
	}
	var stdout, stderr bytes.Buffer
	process := child.Process{Command: []string{p.executable, "agent", "--inspect=" + string(task)}, Memory: p.policy.MaxMemory.Bytes, Stdout: &stdout, Stderr: &stderr}
	if err := process.Run(ctx); err != nil {
		return nil, inspectionError(stderr.String(), err)
	}
	profile := new(policy.Profile)
	return profile, json.Unmarshal(stdout.Bytes(), profile)
}

// readingFlag finds the flags that the reader suggests, which a site gives as keys.
var readingFlag = regexp.MustCompile(`--(decimal|encoding|sheet|rename|ignore)\b`)

// inspectionError adds how the process ended only if it gave no reason itself.
func inspectionError(stderr string, ending error) error {
	reason, orderly := strings.CutPrefix(strings.TrimSpace(stderr), "fedcomm: ")
	if !orderly {
		return fmt.Errorf("%.2000s (%w)", reason, ending)
	}
	flag := readingFlag.FindStringSubmatch(reason)
	if flag == nil {
		return fmt.Errorf("%.2000s", reason)
	}
	return fmt.Errorf("%.2000s; in the policy, %s is the data set's key %s", reason, flag[0], flag[1])
}
