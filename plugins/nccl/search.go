package nccl

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/ebitengine/purego"

	"github.com/fedcomm/fedcomm/internal/settings"
)

const libraryName = "libnccl.so.2"

// open loads the library that the settings name, or else the system's, or else
// one that pip or conda installed.
func open(values map[string]string) (library uintptr, err error) {
	paths := []string{values[settings.NCCLLibrary]}
	if paths[0] == "" {
		paths = append([]string{libraryName}, installed(values[settings.NCCLPath])...)
	}
	for _, path := range paths {
		library, err = purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
		if err == nil {
			return library, nil
		}
	}
	return 0, fmt.Errorf("cannot load NCCL (%w); install libnccl2 or the nvidia-nccl wheel for your driver's CUDA, or give its path in %s", err, settings.NCCLLibrary)
}

// installed lists the copies of NCCL in a list of folders, and in the active Python environment.
func installed(searchPath string) (paths []string) {
	folders := filepath.SplitList(searchPath)
	for _, prefix := range []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")} {
		if prefix == "" {
			continue
		}
		wheels, _ := filepath.Glob(filepath.Join(prefix, "lib/python*/site-packages/nvidia/nccl/lib")) // a prefix that is no pattern has none
		folders = append(folders, wheels...)
		folders = append(folders, filepath.Join(prefix, "lib"))
	}
	for _, folder := range folders {
		path := filepath.Join(folder, libraryName)
		_, err := os.Stat(path)
		// A relative folder would load code from wherever the job was started.
		if err == nil && filepath.IsAbs(path) {
			paths = append(paths, path)
		}
	}
	return paths
}
