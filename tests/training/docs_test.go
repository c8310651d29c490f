package training

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

func TestTheManualsExamplesRun(t *testing.T) {
	root, dir := testenv.Root(t), t.TempDir()
	page, err := os.ReadFile(filepath.Join(root, "docs", "training.md"))
	if err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(filepath.Join(root, "examples"), filepath.Join(dir, "examples")); err != nil {
		t.Fatal(err)
	}
	blocks := regexp.MustCompile("(?s)```(sh|python)\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	if len(blocks) < 2 {
		t.Fatal("the page has lost its examples")
	}
	for _, block := range blocks {
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", block[2])
		if block[1] == "python" {
			cmd = exec.CommandContext(t.Context(), testenv.Python(t), "-c", block[2])
		}
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATH="+filepath.Dir(testenv.Fedcomm(t))+":"+os.Getenv("PATH"))
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s\n%v\n%s", block[2], err, out)
		}
	}
}
