package ledger

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// Never change this file: add another for a new format.
const stored = "testdata/format-1.ledger"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func holding(t *testing.T, content string) Ledger {
	path := filepath.Join(t.TempDir(), "site.ledger")
	must(0, os.WriteFile(path, []byte(content), 0o600))
	return Ledger{Path: path}
}

func run(epsilon, delta float64) Entry {
	return Entry{Epsilon: epsilon, Delta: delta, Purpose: "train"}
}

func TestTheStoredLedgerOpensHoweverItWasSaved(t *testing.T) {
	content := string(must(os.ReadFile(stored)))
	for _, saved := range []string{content, "\uFEFF" + strings.ReplaceAll(content, "\n", "\r\n"), strings.TrimSpace(content)} {
		entries := must(Read(t.Context(), holding(t, saved).Path))
		total := entries.Total()
		if total.Runs != 3 || math.Abs(total.Rho-(2*0.03055659+0.008505530)) > 1e-12 || total.Delta != 1e-5 {
			t.Errorf("the total is %+v", total)
		}
		for _, want := range []string{`train for "diagnosis" on /data/site.csv, among north, south, east, of whom 1`, "cut short", "set to 2", "in 3 runs", "budget of 2"} {
			if !strings.Contains(entries.Table(), want) {
				t.Errorf("want %q in\n%s", want, entries.Table())
			}
		}
	}
}

func TestRunsComposeUpToTheBudget(t *testing.T) {
	l := Ledger{Path: filepath.Join(t.TempDir(), "new.ledger"), Budget: 1.5}
	must(l.Fits(t.Context(), 1.5, 1e-5))
	must(l.Spend(t.Context(), run(1, 1e-5)))
	foreseen := must(l.Fits(t.Context(), 1, 1e-5))
	total := must(l.Spend(t.Context(), run(1, 1e-5)))
	if total != foreseen || total.Epsilon < 1.45 || total.Epsilon > 1.47 {
		t.Errorf("the total is %+v, and was to be %+v", total, foreseen)
	}
	_, err := l.Spend(t.Context(), run(1, 1e-5))
	over, refused := errors.AsType[*OverBudget](err)
	if !refused || must(Read(t.Context(), l.Path)).Total() != total {
		t.Fatalf("a third run: %v", err)
	}
	must(l.Fits(t.Context(), over.Left, 1e-5))
	if _, err := l.Fits(t.Context(), over.Left+0.01, 1e-5); err == nil {
		t.Errorf("more than %v is left", over.Left)
	}
}

func TestABudgetBindsLaterRunsUntilAnotherIsGiven(t *testing.T) {
	forgetful := holding(t, "")
	must(forgetful.Spend(t.Context(), run(1, 1e-5)))
	for _, c := range []struct {
		budget float64
		fits   bool
	}{{1.2, false}, {1.5, true}, {0, false}, {2, true}} {
		must(0, Ledger{Path: forgetful.Path, Budget: c.budget}.Prepare(t.Context()))
		_, err := forgetful.Spend(t.Context(), run(1, 1e-5))
		if _, refused := errors.AsType[*OverBudget](err); refused == c.fits {
			t.Errorf("after a budget of %v: %v", c.budget, err)
		}
	}
	entries := must(Read(t.Context(), forgetful.Path))
	if total := entries.Total(); total.Runs != 3 || total.Budget != 2 || !strings.Contains(entries.Table(), "the budget was set to 1.2") {
		t.Errorf("the total is %+v, of\n%s", total, entries.Table())
	}
}

func TestNoDeltaStretchesTheBudget(t *testing.T) {
	l := holding(t, "")
	l.Budget = 1
	if _, err := l.Fits(t.Context(), 1, 1e-3); err == nil {
		t.Error("a large delta fits")
	}
	must(l.Spend(t.Context(), run(0.5, 1e-9)))
	if total := must(l.Fits(t.Context(), 0.1, 1e-5)); total.Delta != 1e-9 {
		t.Errorf("the total is %+v", total)
	}
}

func TestACutLineIsCountedOrRefused(t *testing.T) {
	l := holding(t, "")
	must(l.Spend(t.Context(), run(1, 1e-5)))
	first := len(must(os.ReadFile(l.Path)))
	want := must(l.Spend(t.Context(), run(2, 1e-5)))
	content, counted := must(os.ReadFile(l.Path)), 0
	for end := first + 1; end < len(content); end++ {
		entries, err := decode(content[:end])
		if err == nil && entries.Total() != want {
			t.Fatalf("%q gives %+v", content[:end], entries.Total())
		}
		if err == nil {
			counted++
		}
	}
	if refused := len(content) - first - counted; refused > 40 {
		t.Errorf("%d cuts were refused", refused)
	}
	l = holding(t, string(content[:len(content)-20]))
	next := must(l.Spend(t.Context(), run(1, 1e-5)))
	if next.Runs != 3 || must(Read(t.Context(), l.Path)).Total() != next {
		t.Errorf("after a cut line, the total is %+v", next)
	}
}

func TestOtherFilesAreRefusedAndLeftAlone(t *testing.T) {
	const good = `{"fedcomm_ledger":1,"rho":0.03,"epsilon":1,"delta":0.00001}`
	for content, want := range map[string]string{
		"age,label\n1,2\n": "line 1 does not say",
		"{}":               "line 1 does not say",
		`{"fedcomm_ledger":1,"purpose":"budget"}`:      "line 1 does not say",
		strings.Replace(good, "}", `,"budget":-1}`, 1): "line 1 does not say",
		good + good:                               "line 1 does not say",
		good + "\n\x00\x00":                       "line 2 does not say",
		strings.Replace(good, "0.03", "-1", 1):    "line 1 does not say",
		strings.Replace(good, `":1,`, `":2,`, 1):  "upgrade fedcomm",
		strings.Replace(good, "0.00001", "0", 1):  "line 1 does not say",
		strings.Replace(good, "0.03", "1e999", 1): "line 1 does not say",
	} {
		l := holding(t, content)
		_, err := l.Spend(t.Context(), run(1, 1e-5))
		if err == nil || !strings.Contains(err.Error(), want) || string(must(os.ReadFile(l.Path))) != content {
			t.Errorf("%q: %v", content, err)
		}
	}
	for _, l := range []Ledger{{Path: os.DevNull}, {Path: t.TempDir()}, {Path: holding(t, "").Path, Budget: math.NaN()}} {
		if _, err := l.Spend(t.Context(), run(1, 1e-5)); err == nil {
			t.Errorf("%+v takes a run", l)
		}
	}
}

func TestRunsAtOnceShareOneBudget(t *testing.T) {
	l := holding(t, "")
	l.Budget = 1.5
	var runs sync.WaitGroup
	var admitted atomic.Int32
	for range 12 {
		runs.Go(func() {
			if _, err := l.Spend(t.Context(), run(1, 1e-5)); err == nil {
				admitted.Add(1)
			}
		})
	}
	runs.Wait()
	if entries := must(Read(t.Context(), l.Path)); admitted.Load() != 2 || len(entries) != 2 {
		t.Errorf("%d runs were admitted, and %d recorded", admitted.Load(), len(entries))
	}
}

func TestTheWaitForTheLockObeysItsContext(t *testing.T) {
	l := holding(t, "")
	other := must(os.Open(l.Path))
	defer other.Close()
	must(0, syscall.Flock(int(other.Fd()), syscall.LOCK_EX))
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	defer cancel()
	if _, err := l.Spend(ctx, run(1, 1e-5)); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(must(os.ReadFile(stored)))
	f.Fuzz(func(t *testing.T, content []byte) {
		entries, err := decode(content)
		if err != nil {
			return
		}
		if total := entries.Total(); !(total.Epsilon >= 0) || total.Runs > 0 && total.Rho <= 0 || strings.Contains(entries.Table(), "\x1b") {
			t.Errorf("the total is %+v, of\n%q", total, entries.Table())
		}
	})
}
