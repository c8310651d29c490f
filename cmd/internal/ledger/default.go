package ledger

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
)

// Default returns the ledger of a user who has named none, so that no run goes unrecorded. There is only one, since
// nothing shows whether two files, or a file and a data frame, hold the same people. It lies in the user's
// folder for state, which it makes. stateHome is the value of XDG_STATE_HOME.
func Default(stateHome string) (string, error) {
	folder, err := defaultFolder(stateHome)
	if err != nil {
		return "", fmt.Errorf("cannot keep a ledger in the home folder: %w", err)
	}
	return filepath.Join(folder, "default.ledger"), nil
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
