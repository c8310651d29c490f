package plugins

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

func TestOpenMPI(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "mpicc")
	if out, _ := run(t, "mpirun", "--version"); !strings.Contains(out, "Open MPI") {
		testenv.Missing(t, "Open MPI's mpirun on PATH")
	}
	dir, fedcomm := t.TempDir(), testenv.Fedcomm(t)
	// mpirun listens on every interface, so it gets a network with loopback alone.
	isolated := func(words ...string) []string {
		return slices.Concat([]string{
			"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", "PATH=" + dir + ":" + os.Getenv("PATH"),
			"unshare", "--map-root-user", "--net", "sh", "-c", `ip link set lo up && exec env "$@"`, "sh",
		}, words)
	}
	if _, err := run(t, isolated("true")...); err != nil {
		testenv.Missing(t, "unshare, ip and network namespaces")
	}
	succeed(t, "make", "plugin-mpi", "MPI_PLUGIN_DIR="+dir)
	mpirun := func(communicator, ranks string, words ...string) []string {
		return append(isolated("COMMUNICATOR="+communicator, "mpirun", "--oversubscribe", "-n", ranks), words...)
	}

	t.Run("the plugin conforms", func(t *testing.T) {
		t.Parallel()
		conforms(t, isolated(fedcomm, "plugins", "check", "mpi", "--launcher", "mpirun --oversubscribe -n {size}")...)
	})
	t.Run("the model is the same under tcp and mpi", func(t *testing.T) {
		model := filepath.Join(t.TempDir(), "model.json")
		// Inside a launcher's job, run still makes a job of its own.
		succeed(t, mpirun("tcp", "1", append([]string{fedcomm, "run", "-n", "3"}, train(t, model)...)...)...)
		for communicator, settings := range map[string][]string{"tcp": {"communicator_address=127.0.0.1:9091"}, "mpi": nil} {
			path := filepath.Join(t.TempDir(), "model.json")
			out := succeed(t, mpirun(communicator, "3", append(train(t, path), settings...)...)...)
			if strings.Count(out, "started by Open MPI") != 3 || !bytes.Equal(read(t, path), read(t, model)) {
				t.Errorf("%s gave another model, or did not name the launcher:\n%s", communicator, out)
			}
		}
	})
	t.Run("no rank trains alone", func(t *testing.T) {
		trainer := train(t, filepath.Join(t.TempDir(), "model.json"))
		refuse(t, "(from Open MPI) is set, but COMMUNICATOR is not", mpirun("", "2", trainer...)...)
		refuse(t, "set COMMUNICATOR_ADDRESS", mpirun("tcp", "2", trainer...)...)
		refuse(t, "start the job with that library's mpirun", append(isolated("COMMUNICATOR=mpi"), trainer...)...)
	})
	t.Run("a rank of another version is named", func(t *testing.T) {
		future := filepath.Join(t.TempDir(), "future")
		succeed(t, "mpicc", "-o", future, "tests/plugins/testdata/future.c")
		refuse(t, "rank 1 speaks version 99 of the mpi plugin's protocol, and rank 0 version 1", mpirun("mpi", "1", fedcomm, "bench", ":", "-n", "1", future)...)
	})
	t.Run("ranks that skip MPI are a timeout", func(t *testing.T) {
		bench := []string{fedcomm, "bench", "communicator_join_timeout=1", ":", "-n", "1", "sleep", "60"}
		refuse(t, "MPI did not start within 1s", mpirun("mpi", "1", bench...)...)
	})
}
