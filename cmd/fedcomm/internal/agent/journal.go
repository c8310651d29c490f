package agent

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
)

const (
	logFile   = "agent.log"
	logFormat = 1
)

// The events that the agent reads again when it starts.
const started, ended = "started", "ended"

// An entry is one line of the log.
type entry struct {
	Format    int       `json:"format"`
	Time      time.Time `json:"time"`
	Event     string    `json:"event"`
	Submitter string    `json:"submitter,omitempty"`
	Job       string    `json:"job,omitempty"`
	Attempt   int       `json:"attempt,omitempty"`
	Dataset   string    `json:"dataset,omitempty"`

	Request *invite.Job  `json:"request,omitempty"`
	Rule    string       `json:"rule,omitempty"`
	Reason  string       `json:"reason,omitempty"`
	Command []string     `json:"command,omitempty"`
	Folder  string       `json:"folder,omitempty"`
	State   invite.State `json:"state,omitempty"`
	Model   string       `json:"model_sha256,omitempty"`
	Policy  string       `json:"policy_sha256,omitempty"`
}

// journal is the site's log. It is only ever added to, and is all that the agent remembers.
type journal struct {
	mu   sync.Mutex
	file *os.File
	torn bool // its last line has no end
}

// openJournal locks the log in dir, and gives each its entries so far.
func openJournal(dir string, each func(entry)) (_ *journal, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the results folder: %w; correct results in the policy", err)
	}
	file, err := os.OpenFile(filepath.Join(dir, logFile), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot open the log: %w; choose a results folder that this user can write to", err)
	}
	j := &journal{file: file}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot lock %s: %w; stop the other agent that uses this folder", file.Name(), err), file.Close())
	}
	if err := j.read(each); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return j, nil
}

func (j *journal) read(each func(entry)) error {
	lines := bufio.NewReader(j.file)
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			j.torn = len(line) > 0
			return nil
		} else if err != nil {
			return err
		}
		var e entry
		err = json.Unmarshal(line, &e)
		if e.Format > logFormat {
			return fmt.Errorf("%s has format %d, and this fedcomm reads format %d; upgrade fedcomm", j.file.Name(), e.Format, logFormat)
		}
		if err == nil { // a line that a crash cut short was never acted on
			each(e)
		}
	}
}

// add returns when the entry is on the disk.
func (j *journal) add(e entry) error {
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.torn {
		line = append([]byte{'\n'}, line...)
	}
	_, err = j.file.Write(append(line, '\n'))
	j.torn = err != nil
	return errors.Join(err, j.file.Sync())
}
