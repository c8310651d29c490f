package settings

import (
	"cmp"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// launcher names the variables through which one family of launchers places a process.
type launcher struct {
	name              string
	marks             []string // with rank, these show that the family started the process
	rank, size, local string
	address           func(env map[string]string) Value // nil if it has no coordinator
}

// launchers lists the families from the innermost out. An inner launcher passes
// on the variables of the one that started it, so the first match is the true one.
var launchers = []launcher{
	// torchrun's agent holds MASTER_PORT.
	{"torchrun", []string{"TORCHELASTIC_RUN_ID"}, "RANK", "WORLD_SIZE", "LOCAL_RANK", coordinator("MASTER_ADDR", "MASTER_PORT", 1)},
	{"Open MPI", nil, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", nil},
	{"MPICH", []string{"MPI_LOCALRANKID"}, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", nil},
	{"MPICH", []string{"MPI_LOCALRANKID"}, "PMI_ID", "", "MPI_LOCALRANKID", nil},
	// A PyTorchJob also sets RANK and WORLD_SIZE, but counts pods in one and GPUs in the other.
	{"Kubeflow", nil, "PET_NODE_RANK", "PET_NNODES", "", coordinator("PET_MASTER_ADDR", "PET_MASTER_PORT", 0)},
	{"Kubeflow", []string{"DMLC_NUM_WORKER"}, "DMLC_TASK_ID", "DMLC_NUM_WORKER", "", coordinator("DMLC_TRACKER_URI", "DMLC_TRACKER_PORT", 0)},
	{"Kubeflow or another that sets RANK", []string{"WORLD_SIZE"}, "RANK", "WORLD_SIZE", "LOCAL_RANK", coordinator("MASTER_ADDR", "MASTER_PORT", 0)},
	// A batch script has SLURM_PROCID and SLURM_NTASKS too, but is a single process.
	{"Slurm", []string{"SLURM_STEP_NUM_TASKS"}, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", slurmCoordinator},
	{"PMI", nil, "PMI_RANK", "PMI_SIZE", "", nil},
	{"PMIx", nil, "PMIX_RANK", "", "", nil},
	{"Kubernetes", nil, "JOB_COMPLETION_INDEX", "", "", nil},
}

func coordinator(host, port string, offset int) func(map[string]string) Value {
	return func(env map[string]string) Value {
		number, err := strconv.Atoi(env[port])
		if err != nil || env[host] == "" {
			return Value{}
		}
		return Value{net.JoinHostPort(strings.Trim(env[host], "[]"), strconv.Itoa(number+offset)), host}
	}
}

// firstOfRange matches a range in a list of nodes, such as [08-10,20] in n[08-10,20],m1.
var firstOfRange = regexp.MustCompile(`\[(\d+)[^]]*]`)

// slurmCoordinator is the step's first node. Slurm reserves no port, so it picks
// one below the ephemeral range that differs between neighbouring jobs and steps.
func slurmCoordinator(env map[string]string) Value {
	host, _, _ := strings.Cut(firstOfRange.ReplaceAllString(env["SLURM_STEP_NODELIST"], "$1"), ",")
	job, err := strconv.ParseUint(env["SLURM_JOB_ID"], 10, 32)
	if err != nil || host == "" {
		return Value{}
	}
	step, _ := strconv.ParseUint(env["SLURM_STEP_ID"], 10, 32) // steps without one share a port
	return Value{net.JoinHostPort(host, strconv.FormatUint(20000+(job*101+step)%10000, 10)), "SLURM_STEP_NODELIST"}
}

// Inherit fills in what v lacks from the launcher that started this process, and
// returns that launcher's name, or "" if it took nothing.
func (v Values) Inherit(environment []string) (string, error) {
	// A roster places a party, whatever scheduler runs at its site. A process with a
	// rank and a size of its own, as under `fedcomm run`, is not one of the launcher's.
	if kind := v[Type].Text; kind == "federated" || kind == "local" || v[Rank].Text != "" && v[WorldSize].Text != "" {
		return "", nil
	}
	env := map[string]string{}
	for _, pair := range environment {
		name, text, _ := strings.Cut(pair, "=")
		env[name] = strings.TrimSpace(text)
	}
	unset := func(name string) bool { return env[name] == "" }
	i := slices.IndexFunc(launchers, func(l launcher) bool { return !unset(l.rank) && !slices.ContainsFunc(l.marks, unset) })
	if i < 0 {
		return "", nil
	}
	l := launchers[i]
	if v[Type].Text == "" && env[l.size] == "1" {
		return "", nil // a job of one needs no communicator
	}
	given := Values{Rank: {env[l.rank], l.rank}, WorldSize: {env[l.size], l.size}, LocalRank: {env[l.local], l.local}}
	if l.address != nil {
		given[Address] = l.address(env)
	}
	for name, value := range given {
		if value.Text != "" {
			v[name] = cmp.Or(v[name], Value{value.Text, "variable " + value.Source + " (from " + l.name + ")"})
		}
	}
	return l.name, v.check()
}
