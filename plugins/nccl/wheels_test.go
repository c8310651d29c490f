//go:build ncclwheels

package nccl

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/gpu/ncclclient"
	"github.com/fedcomm/fedcomm/internal/settings"
)

// TestWheels checks the binding against NVIDIA's own libraries and headers. Each
// argument is a folder that holds a wheel, and whose name ends with its version.
func TestWheels(t *testing.T) {
	if flag.NArg() == 0 {
		t.Fatal("no wheel was named; run make test-nccl-wheels")
	}
	t.Setenv("NCCL_SOCKET_IFNAME", "lo") // an id names a port that NCCL listens on
	for _, folder := range flag.Args() {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			root := filepath.Join(folder, "nvidia/nccl")
			checkLibrary(t, filepath.Join(root, "lib", libraryName), folder)
			checkConstants(t, filepath.Join(root, "include/nccl.h"))
			checkSignatures(t, filepath.Join(root, "include/nccl.h"))
		})
	}
}

// checkLibrary binds every symbol, and calls those that need no GPU.
func checkLibrary(t *testing.T, path, folder string) {
	l, err := load(map[string]string{settings.NCCLLibrary: path})
	if err != nil {
		t.Fatal(err)
	}
	if !strings.HasSuffix(folder, "-"+l.version) {
		t.Errorf("it reports version %s", l.version)
	}
	if text := l.getErrorString(systemError); !strings.Contains(text, "system error") {
		t.Errorf("a system error reads %q", text)
	}
	if err := l.check(l.getAsyncError(0, new(result)), "check"); err == nil || !strings.Contains(err.Error(), "NULL") {
		t.Errorf("a null communicator gave %v", err)
	}
	if err := l.abort(nil); err != nil {
		t.Error(err)
	}
}

func checkConstants(t *testing.T, header string) {
	text, err := os.ReadFile(header)
	if err != nil {
		t.Fatal(err)
	}
	constants := map[string]any{
		"ncclSuccess": success, "ncclSystemError": systemError, "ncclInProgress|ncclNumResults": inProgress, // 2.13 never returns it
		"ncclSum": reductions[communicator.Sum], "ncclMax": reductions[communicator.Max], "ncclMin": reductions[communicator.Min],
		"NCCL_UNIQUE_ID_BYTES": ncclclient.IDSize,
	}
	for element, value := range dataTypes {
		constants[fmt.Sprint("nccl", element)] = value
	}
	for name, value := range constants {
		if !regexp.MustCompile(fmt.Sprintf(`(?i)\b(%s)[\s=]+%d\b`, name, value)).Match(text) {
			t.Errorf("the header does not give %s as %d", name, value)
		}
	}
}

// checkSignatures compiles the stand-in against the header. The other tests check
// the binding against the stand-in.
func checkSignatures(t *testing.T, header string) {
	cuda := t.TempDir()
	for name, text := range map[string]string{
		"cuda_runtime.h": "#include <stddef.h>\n#include <stdint.h>\ntypedef struct CUstream_st *cudaStream_t;\ntypedef struct CUevent_st *cudaEvent_t;\n#define __CUDA_BF16_TYPES_EXIST__\n",
		"cuda_fp16.h":    "",
	} {
		if err := os.WriteFile(filepath.Join(cuda, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	output, err := exec.CommandContext(t.Context(), "cc", "-fsyntax-only", "-D_GNU_SOURCE=", "-I", cuda, "-include", header, "../../tests/gpu/testdata/nccl.c").CombinedOutput()
	if err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
