package submit

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
)

// Program is one that the sites have installed.
type Program struct {
	Name       string
	Parameters string   // a JSON file, or "" for none
	Command    []string // what this party runs, if it takes part
}

// Run starts the program at each site, and this party's command beside them.
func (p Program) Run(ctx context.Context, o Options) error {
	parameters, err := p.read()
	if err != nil {
		return err
	}
	if len(p.Command) > 0 {
		if _, err := exec.LookPath(p.Command[0]); err != nil {
			return fmt.Errorf("%w; check the command after --", err)
		}
	}
	s, err := begin(ctx, o, len(p.Command) > 0)
	if err != nil {
		return err
	}
	defer s.end()
	s.job.Program, s.job.Parameters = p.Name, parameters
	if len(p.Command) > 0 {
		file := filepath.Join(s.scratch, invite.ParametersFile)
		if err := os.WriteFile(file, parameters, 0o600); err != nil {
			return err
		}
		s.command, s.variables = p.Command, invite.ProgramVariables(file, ".")
	}
	return s.run(ctx)
}

func (p Program) read() ([]byte, error) {
	if p.Parameters == "" {
		return []byte("{}"), nil
	}
	file, err := os.Open(p.Parameters)
	if err != nil {
		return nil, fmt.Errorf("cannot read --parameters: %w; check the path", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, 2*invite.MaxParameters))
	if err != nil {
		return nil, fmt.Errorf("cannot read --parameters: %w; check the path", err)
	}
	text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	if _, err := invite.ParameterNames(text); err != nil {
		return nil, fmt.Errorf("%s: %w", p.Parameters, err)
	}
	return text, nil
}
