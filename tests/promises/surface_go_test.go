package promises

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const module = "github.com/fedcomm/fedcomm/"

// goSurface lists each exported name, field and method of the public packages, with its type.
func goSurface(t *testing.T) (surface []string) {
	exports := map[string]string{}
	var public []string
	for _, line := range lines(output(t, "go", "list", "-export", "-deps", "-f", "{{if .GoFiles}}{{.ImportPath}} {{.Name}} {{.Export}}{{end}}", module+"...")) {
		fields := strings.SplitN(line, " ", 3)
		exports[fields[0]] = fields[2]
		if path, ours := strings.CutPrefix(fields[0], module); ours && fields[1] != "main" && !strings.Contains(path, "internal/") {
			public = append(public, fields[0])
		}
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for _, path := range public {
		scope := must(compiled.Import(path)).Scope()
		surface = append(surface, strings.TrimPrefix(path, module))
		for _, name := range scope.Names() {
			if object := scope.Lookup(name); object.Exported() {
				for _, line := range declarations(object) {
					if strings.Contains(line, "internal/") {
						t.Errorf("a public name exposes an internal type: %s", line)
					}
					surface = append(surface, strings.TrimPrefix(path, module)+": "+name+line)
				}
			}
		}
	}
	// The mpi package compiles only where there is MPI, so its source is read.
	for _, file := range must(filepath.Glob("../../plugins/mpi/*.go")) {
		for _, match := range regexp.MustCompile(`(?m)^((?:func|type|var|const) [A-Z].*?)(?: \{.*)?$`).FindAllStringSubmatch(string(must(os.ReadFile(file))), -1) {
			surface = append(surface, "plugins/mpi: "+parameterName.ReplaceAllString(match[1], "$1"))
		}
	}
	return surface
}

func declarations(object types.Object) []string {
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf(" const %s = %s", typeText(object.Type()), object.Val().ExactString())}
	case *types.TypeName:
		return typeDeclarations(object.Type())
	}
	return []string{" " + typeText(object.Type())}
}

func typeDeclarations(t types.Type) (found []string) {
	if fields, ok := t.Underlying().(*types.Struct); ok {
		found = append(found, " struct")
		for field := range fields.Fields() {
			if field.Exported() {
				found = append(found, "."+field.Name()+" "+typeText(field.Type()))
			}
		}
	} else {
		// An interface is one line, since a new method would break those who implement it.
		found = append(found, " type "+typeText(t.Underlying()))
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if method.Obj().Exported() {
			found = append(found, "."+method.Obj().Name()+" "+typeText(method.Type()))
		}
	}
	return found
}

// A parameter's name is followed by a space and its type, and is no part of the promise.
var parameterName = regexp.MustCompile(`(\(|, )[a-z_]\w* `)

func typeText(t types.Type) string {
	text := types.TypeString(t, func(p *types.Package) string {
		if strings.Contains(p.Path(), "internal/") {
			return p.Path()
		}
		return p.Name()
	})
	return parameterName.ReplaceAllString(text, "$1")
}
