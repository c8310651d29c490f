package settings

import (
	"maps"
	"strings"
	"testing"
)

// Settings are refused, or are the same when a plugin or a rank resolves them again. No launcher's variables can panic.
func FuzzSettings(f *testing.F) {
	for _, seed := range []string{
		"COMMUNICATOR=Rabit\nCOMMUNICATOR_TIMEOUT=1.5\nCOMMUNICATOR_ENCRYPTION=no\nFEDERATED_RANK=+1\nFEDERATED_WORLD_SIZE=2",
		"COMMUNICATOR=federated\nCOMMUNICATOR_PARTIES=a, b\nCOMMUNICATOR_JOB=x\nCOMMUNICATOR_TOKN=1",
		"COMMUNICATOR=tcp\nSLURM_PROCID=1\nSLURM_STEP_NUM_TASKS=2\nSLURM_JOB_ID=7\nSLURM_STEP_NODELIST=n[08-11],m1",
		"COMMUNICATOR=nccl\nRANK=0\nWORLD_SIZE=2\nMASTER_ADDR=::1\nMASTER_PORT=29500\nTORCHELASTIC_RUN_ID=x",
	} {
		f.Add(seed, "communicator_log_level=Warn")
	}
	f.Fuzz(func(t *testing.T, variables, arguments string) {
		environment := strings.Split(variables, "\n")
		values, err := Resolve(Sources{Environment: environment, Args: strings.Fields(arguments)})
		if err != nil {
			return
		}
		var passed []string
		for name, text := range values.Texts() {
			passed = append(passed, name+"="+text)
		}
		again, err := Resolve(Sources{Environment: passed})
		if err != nil || !maps.Equal(again.Texts(), values.Texts()) {
			t.Fatalf("%q became %q: %v", values.Texts(), again.Texts(), err)
		}
		_, _ = values.Inherit(environment)
	})
}
