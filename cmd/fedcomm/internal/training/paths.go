package training

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/report"
	"github.com/fedcomm/fedcomm/internal/sys/memory"
)

// An output is a file that training writes. It replaces only an earlier file of its kind.
type output struct {
	flag, path, kind string
	start, mark      string // how a file of that kind begins, and what it holds soon after
}

func (t Training) modelFile() output {
	return output{"--model", t.Model, "model", `{"learner":{"attributes":{`, `"fedcomm_`}
}

func (t Training) reportFile() output {
	return output{"--report", t.Report, "report", strings.Join(strings.Fields(report.Start), ""), ""}
}

// recordFile lies beside the model or the report. With neither, only a joint run has one.
func (t Training) recordFile(rank, parties int, failure string) output {
	o := output{"--record", t.Record, "run record", `{"format":`, `"fedcomm_version"`}
	beside := func(path string) string { return fmt.Sprintf("%s.rank-%d%s.record", path, rank, failure) }
	switch {
	case t.Record != "":
		extension := filepath.Ext(t.Record)
		o.path = strings.TrimSuffix(t.Record, extension) + failure + extension
	case t.Model != "":
		o.flag, o.path = "--model", beside(t.Model)
	case t.Report != "":
		o.flag, o.path = "--report", beside(t.Report)
	case parties > 1 && failure != "":
		o.path = beside(t.task().command())
	case parties > 1:
		o.path = beside(t.task().command() + "-" + t.stamp())
	}
	return o
}

func (t Training) stamp() string { return t.started.UTC().Format("20060102T150405.000Z") }

// target is the file that a link leads to, which is replaced in the link's stead.
func (o output) target() string {
	if target, err := filepath.EvalSymlinks(o.path); err == nil {
		return target
	}
	return o.path
}

// checkExisting refuses to lose a file of another kind.
func (o output) checkExisting() error {
	info, err := os.Stat(o.path)
	if err != nil {
		return nil // if it is not just absent, writing says why
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s must name a file, and %s is not one", o.flag, o.path)
	}
	file, err := os.Open(o.path)
	if err != nil {
		return fmt.Errorf("%s would replace a file that cannot be read: %w; choose another name", o.flag, err)
	}
	defer func() { _ = file.Close() }()
	head, err := io.ReadAll(io.LimitReader(file, 4096))
	compact := strings.Join(strings.Fields(string(head)), "")
	if err == nil && (len(head) == 0 || strings.HasPrefix(compact, o.start) && strings.Contains(compact, o.mark)) {
		return nil
	}
	return fmt.Errorf("%s would overwrite %s, which is not a %s of fedcomm's; choose another name, or delete that file first", o.flag, o.path, o.kind)
}

// try fails now if writing would fail after the training.
func (o output) try() error {
	if err := o.checkExisting(); err != nil {
		return err
	}
	if err := tryWriting(o.target()); err != nil {
		return fmt.Errorf("cannot write %s %s: %w; create its folder, or choose another path", o.flag, o.path, err)
	}
	return nil
}

func tryWriting(path string) error {
	trial, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)))
	if err == nil {
		_, err = trial.WriteString("\n") // a full disk can still hold an empty file
		err = errors.Join(err, trial.Cleanup())
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return cause.Err // without the temporary name
	}
	return err
}

// write replaces the file in one step, so several ranks may write the same one at once.
func (o output) write(content []byte) error {
	if err := o.checkExisting(); err != nil {
		return err
	}
	path := o.target()
	return renameio.WriteFile(path, content, 0o666, renameio.WithTempDir(filepath.Dir(path)))
}

// tryPaths fails if a file cannot be read or written. It passes over the paths that still hold {rank}.
func (t Training) tryPaths(rank, parties int) error {
	known := func(path string) bool { return path != "" && !strings.Contains(path, "{rank}") }
	for _, input := range t.inputs() {
		if !known(*input) {
			continue
		}
		if _, err := os.Stat(*input); err != nil {
			return fmt.Errorf("cannot read %s: %w; check the path", *input, errors.Unwrap(err))
		}
	}
	if known(t.Checkpoint) {
		file := newCheckpointFile(t.Checkpoint, rank, nil)
		if err := file.try(); err != nil {
			return err
		}
		if sameFolder(filepath.Dir(t.Model), t.Checkpoint) && filepath.Ext(t.Model) == filepath.Ext(file.name) {
			return fmt.Errorf("--model %s would be taken for a checkpoint; choose another name", t.Model)
		}
	}
	var tried []output
	if known(t.Ledger.Path) {
		tried = append(tried, output{path: t.Ledger.Path, kind: "ledger"})
	}
	for _, file := range []output{t.modelFile(), t.reportFile(), t.recordFile(rank, parties, "")} {
		if !known(file.path) {
			continue
		}
		if err := file.try(); err != nil {
			return err
		}
		if i := slices.IndexFunc(tried, file.samePlace); i >= 0 {
			return fmt.Errorf("the %s and the %s would both be %s; give each a name of its own", tried[i].kind, file.kind, file.path)
		}
		tried = append(tried, file)
	}
	return nil
}

func (o output) samePlace(other output) bool {
	a, b := o.target(), other.target()
	return filepath.Base(a) == filepath.Base(b) && sameFolder(filepath.Dir(a), filepath.Dir(b))
}

func sameFolder(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// readFile reads a file of limited size, of which its caller will hold that many copies.
func readFile(path string, limit, copies int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	tooLarge := fmt.Errorf("%s is larger than the %s allowed; check that it is the right file", path, memory.Size(limit))
	if info.Size() > limit {
		return nil, tooLarge
	}
	if err := memory.Check(info.Size() * copies); err != nil {
		return nil, fmt.Errorf("reading %s %w; use a machine with more", path, err)
	}
	content := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	n, err := content.ReadFrom(io.LimitReader(file, limit+1)) // a pipe has no size
	if n > limit {
		return nil, tooLarge
	}
	return content.Bytes(), err
}
