package ledger

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
)

// DefaultFor returns the ledger of a data file whose user has named none, so that no run goes unrecorded. It lies in
// the user's folder for state, which it makes, since the data's own may be read-only. Rows that have no file share one.
// stateHome is the value of XDG_STATE_HOME.
func DefaultFor(dataFile, stateHome string) (string, error) {
	name := "memory.ledger"
	if dataFile != "" {
		path := Absolute(dataFile)
		name = fmt.Sprintf("%.50s-%.4x.ledger", filepath.Base(path), sha256.Sum256([]byte(path)))
	}
	folder, err := defaultFolder(stateHome)
	if err != nil {
		return "", fmt.Errorf("cannot keep a ledger in the home folder: %w", err)
	}
	return filepath.Join(folder, name), nil
}

func defaultFolder(state string) (string, error) {
	home := os.Getenv("HOME")
	if !filepath.IsAbs(state) && home == "" { // as for many services
		account, err := user.Current()
		if err != nil {
			return "", err
		}
		home = account.HomeDir
	}
	if !filepath.IsAbs(state) {
		state = filepath.Join(home, ".local", "state")
	}
	folder := filepath.Join(state, "fedcomm")
	return folder, os.MkdirAll(folder, 0o700)
}

// Absolute gives a file one name, from whichever folder and by whichever link it is reached.
func Absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil {
		path = full
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}
