// Package ledger keeps a party's record of the privacy that its rows have spent, and holds runs to a budget.
// A ledger is a file with one line of JSON for each run and each change of budget, to which lines are only ever added.
package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/fedcomm/fedcomm/internal/boost/zcdp"
)

// A run holds the lock only while it reads and adds its line.
const lockWait = 30 * time.Second

// A Ledger is a file, which need not exist yet, and a limit on its total.
type Ledger struct {
	Path string
	// Budget is the largest ε that [Entries.Total] may reach. 0 stands for the one that the file was last given, if any.
	Budget float64
}

// Validate refuses a budget that is out of range.
func (l Ledger) Validate() error {
	if l.Budget != 0 && zcdp.Check(l.Budget, zcdp.DefaultDelta) != nil {
		return fmt.Errorf("the budget must be an epsilon from %v to %v, not %v", zcdp.MinEpsilon, zcdp.MaxEpsilon, l.Budget)
	}
	return nil
}

// Fits returns the total that one more run would bring, or an [*OverBudget] error.
// It writes nothing, and reserves nothing: [Ledger.Spend] checks again.
func (l Ledger) Fits(ctx context.Context, epsilon, delta float64) (Total, error) {
	if err := errors.Join(l.Validate(), zcdp.Check(epsilon, delta)); err != nil {
		return Total{}, err
	}
	earlier, err := Read(ctx, l.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Total{}, err
	}
	return l.admit(earlier, Entry{Rho: zcdp.Rho(epsilon, delta), Epsilon: epsilon, Delta: delta})
}

// Prepare makes the file if there is none, and so shows that [Ledger.Spend] will be able to write.
// It stores a new budget, which binds later runs even if this one is refused or fails.
func (l Ledger) Prepare(ctx context.Context) error {
	if err := l.Validate(); err != nil {
		return err
	}
	f, earlier, err := open(ctx, l.Path, appending, syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer f.Close()
	if l.Budget == 0 || l.Budget == earlier.Total().Budget {
		return nil
	}
	if err := appendLine(f, Entry{Time: now(), Purpose: settingBudget, Budget: l.Budget}); err != nil {
		return fmt.Errorf("cannot add the budget to the ledger: %w; correct that, and run again", err)
	}
	return nil
}

func now() time.Time { return time.Now().UTC().Truncate(time.Second) }

// Spend adds a run if it fits, and returns the new total once the run is on the disk. Call it before anything is
// released. The check and the new line are one step under a lock, so two runs cannot both take what is left.
// It fills in the run's Rho, Time and Budget.
func (l Ledger) Spend(ctx context.Context, run Entry) (Total, error) {
	if err := errors.Join(l.Validate(), zcdp.Check(run.Epsilon, run.Delta)); err != nil {
		return Total{}, err
	}
	run.Rho, run.Time = zcdp.Rho(run.Epsilon, run.Delta), now()
	f, earlier, err := open(ctx, l.Path, appending, syscall.LOCK_EX)
	if err != nil {
		return Total{}, err
	}
	defer f.Close()
	total, err := l.admit(earlier, run)
	if err != nil {
		return Total{}, err
	}
	run.Budget = total.Budget
	if err := appendLine(f, run); err != nil {
		return Total{}, fmt.Errorf("cannot add to the ledger, so nothing was released: %w; correct that, and run again", err)
	}
	return total, nil
}

// Read returns a ledger's entries. If there is no such file, the error wraps [fs.ErrNotExist].
func Read(ctx context.Context, path string) (Entries, error) {
	f, entries, err := open(ctx, path, os.O_RDONLY, syscall.LOCK_SH)
	if err != nil {
		return nil, err
	}
	return entries, f.Close()
}

const appending = os.O_RDWR | os.O_APPEND | os.O_CREATE

// open locks and reads a ledger. Closing the file unlocks it.
func open(ctx context.Context, path string, flags, lock int) (*os.File, Entries, error) {
	f, err := os.OpenFile(path, flags|syscall.O_NONBLOCK, 0o600) // a named pipe must not hang it
	if err != nil {
		return nil, nil, fmt.Errorf("cannot use the ledger: %w; check its path and permissions", err)
	}
	entries, err := lockAndRead(ctx, f, lock)
	if err != nil {
		f.Close()
		return nil, nil, fmt.Errorf("cannot use the ledger %s: %w", path, err)
	}
	return f, entries, nil
}

func lockAndRead(ctx context.Context, f *os.File, lock int) (Entries, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a plain file, so it would keep nothing; give the path of one")
	}
	try := func() (struct{}, error) { return struct{}{}, syscall.Flock(int(f.Fd()), lock|syscall.LOCK_NB) }
	_, err = backoff.Retry(ctx, try, backoff.WithBackOff(backoff.NewConstantBackOff(10*time.Millisecond)), backoff.WithMaxElapsedTime(lockWait))
	if err != nil {
		return nil, fmt.Errorf("cannot lock it (%w); end the run that holds it, or keep it on a local disk", err)
	}
	content, err := io.ReadAll(io.LimitReader(f, maxBytes+1))
	if err != nil {
		return nil, err
	}
	return decode(content)
}

// appendLine adds a line durably.
func appendLine(f *os.File, run Entry) error {
	text, err := json.Marshal(line{formatVersion, run})
	if err != nil {
		return err
	}
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	last := []byte{'\n'}
	if size > 0 {
		if _, err := f.ReadAt(last, size-1); err != nil {
			return err
		}
	}
	if last[0] != '\n' { // a line that was cut short must not swallow this one
		text = append([]byte{'\n'}, text...)
	}
	if _, err := f.Write(append(text, '\n')); err != nil {
		return errors.Join(err, f.Truncate(size))
	}
	return errors.Join(f.Sync(), syncFolder(f.Name()))
}

// syncFolder makes a new file's name as durable as its content.
func syncFolder(path string) error {
	folder, err := os.Open(filepath.Dir(Absolute(path)))
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}
