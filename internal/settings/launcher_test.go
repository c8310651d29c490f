package settings

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
)

const (
	sbatch   = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_LOCALID=0 "
	srun     = sbatch + "SLURM_STEP_ID=2 SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 SLURM_STEP_NODELIST=n[08-10,20],m1 "
	mpirun   = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_RANK=0 PMIX_RANK=2 "
	torchrun = "TORCHELASTIC_RUN_ID=none RANK=10 WORLD_SIZE=16 LOCAL_RANK=2 MASTER_ADDR=fd00::1 MASTER_PORT=29500 "
	indexed  = "JOB_COMPLETION_INDEX=1 "
	trainJob = indexed + "PET_NODE_RANK=1 PET_NNODES=2 PET_NPROC_PER_NODE=8 PET_MASTER_ADDR=node-0 PET_MASTER_PORT=29500 "
)

func inherit(environment string) (string, error) {
	pairs := strings.Fields("COMMUNICATOR=tcp " + environment)
	v, err := Resolve(Sources{Environment: pairs})
	if err != nil {
		return "", err
	}
	name, err := v.Inherit(pairs)
	return fmt.Sprintf("%s|%s|%s|%s|%s", name, v[Rank].Text, v[WorldSize].Text, v[LocalRank].Text, v[Address].Text), err
}

func TestTheInnermostLauncherFillsInWhatIsMissing(t *testing.T) {
	for _, c := range []struct{ name, environment, want string }{
		{"none", "RANK=3", "||||"},
		{"a batch script is one process", sbatch, "||||"},
		{"srun", srun, "Slurm|5|8|1|n08:20709"},
		{"srun with PMI", srun + "PMI_RANK=5 PMI_SIZE=8", "Slurm|5|8|1|n08:20709"},
		{"nodes in two dimensions", srun + "SLURM_STEP_NODELIST=r[1,3]n[07-9]-ib", "Slurm|5|8|1|r1n07-ib:20709"},
		{"nodes by name", srun + "SLURM_STEP_NODELIST=login,n[1-2]", "Slurm|5|8|1|login:20709"},
		{"mpirun in srun takes no address from Slurm", srun + mpirun, "Open MPI|2|3|0|"},
		{"Hydra in srun", srun + "PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1", "MPICH|1|2|1|"},
		{"Hydra in port mode", "PMI_ID=1 MPI_LOCALRANKID=1", "MPICH|1||1|"},
		{"torchrun in everything", srun + mpirun + trainJob + torchrun, "torchrun|10|16|2|[fd00::1]:29501"},
		{"plain PMI", "PMI_RANK=1 PMI_SIZE=2", "PMI|1|2||"},
		{"PMIx gives no size", "PMIX_RANK=3", "PMIx|3|||"},
		{"an indexed Job", indexed, "Kubernetes|1|||"},
		{"a torch TrainJob", trainJob, "Kubeflow|1|2||node-0:29500"},
		{"a PyTorchJob counts pods", trainJob + "RANK=1 WORLD_SIZE=16", "Kubeflow|1|2||node-0:29500"},
		{"an XGBoost TrainJob", indexed + "DMLC_TASK_ID=1 DMLC_NUM_WORKER=4 DMLC_TRACKER_URI=node-0 DMLC_TRACKER_PORT=29500", "Kubeflow|1|4||node-0:29500"},
		{"an XGBoostJob", "RANK=1 WORLD_SIZE=4 MASTER_ADDR=master MASTER_PORT=9999", "Kubeflow or another that sets RANK|1|4||master:9999"},
		{"settings win", srun + "COMMUNICATOR_ADDRESS=ib0:9091 COMMUNICATOR_WORLD_SIZE=6", "Slurm|5|6|1|ib0:9091"},
		{"a job inside the launcher's", srun + "COMMUNICATOR_RANK=0 COMMUNICATOR_WORLD_SIZE=2", "|0|2||"},
		{"a party keeps its roster's place", srun + "COMMUNICATOR=federated", "||||"},
		{"local is a choice", mpirun + "COMMUNICATOR=local", "||||"},
		{"a job of one needs no type", srun + "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 COMMUNICATOR=", "||||"},
		{"a job of several does", mpirun + "COMMUNICATOR=", "Open MPI|2|3|0|"},
	} {
		if got, err := inherit(c.environment); err != nil || got != c.want {
			t.Errorf("%s: got %q, %v; want %q", c.name, got, err, c.want)
		}
	}
}

func TestALaunchersBadValueIsNamed(t *testing.T) {
	for environment, want := range map[string]string{
		"DMLC_TASK_ID=worker-1 DMLC_NUM_WORKER=2": `DMLC_TASK_ID (from Kubeflow) is "worker-1"`,
		trainJob + "PET_NNODES=1:4":               `PET_NNODES (from Kubeflow) is "1:4"`,
		mpirun + "COMMUNICATOR_WORLD_SIZE=2":      "OMPI_COMM_WORLD_RANK (from Open MPI) is 2, but variable COMMUNICATOR_WORLD_SIZE is 2",
	} {
		if _, err := inherit(environment); !errors.Is(err, communicator.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want %q, got %v", environment, want, err)
		}
	}
}
