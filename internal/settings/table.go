// Package settings defines every COMMUNICATOR setting, and reads them from
// arguments and the environment.
package settings

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/fedcomm/fedcomm/communicator"
)

// The names that the factory itself reads.
const (
	Type         = "COMMUNICATOR"
	Rank         = "COMMUNICATOR_RANK"
	WorldSize    = "COMMUNICATOR_WORLD_SIZE"
	LocalRank    = "COMMUNICATOR_LOCAL_RANK"
	Address      = "COMMUNICATOR_ADDRESS"
	Roster       = "COMMUNICATOR_ROSTER"
	Token        = "COMMUNICATOR_TOKEN"
	Encryption   = "COMMUNICATOR_ENCRYPTION"
	Timeout      = "COMMUNICATOR_TIMEOUT"
	JoinTimeout  = "COMMUNICATOR_JOIN_TIMEOUT"
	PluginPath   = "COMMUNICATOR_PLUGIN_PATH"
	PluginSHA256 = "COMMUNICATOR_PLUGIN_SHA256"
	StartTimeout = "COMMUNICATOR_PLUGIN_START_TIMEOUT"
	Channel      = "COMMUNICATOR_PLUGIN_CHANNEL"
	InProcess    = "COMMUNICATOR_IN_PROCESS"
	LogLevel     = "COMMUNICATOR_LOG_LEVEL"

	Timeline       = "COMMUNICATOR_TIMELINE"
	TimelineCycles = "COMMUNICATOR_TIMELINE_CYCLES"
)

// The names for GPUs.
const (
	Device          = "COMMUNICATOR_DEVICE"
	DeviceTransport = "COMMUNICATOR_DEVICE_TRANSPORT"
	DeviceCore      = "COMMUNICATOR_DEVICE_CORE"
	NCCLLibrary     = "COMMUNICATOR_NCCL_LIBRARY"
	NCCLPath        = "COMMUNICATOR_NCCL_PATH"
	NCCLStreams     = "COMMUNICATOR_NCCL_STREAMS"
	NCCLMapping     = "COMMUNICATOR_NCCL_MAPPING"
)

// ForNCCL lists the settings that hold for an nccl plugin in a world of its own.
// A pinned checksum is one of them.
var ForNCCL = []string{Timeout, PluginPath, PluginSHA256, StartTimeout, Channel, InProcess, DeviceCore, NCCLLibrary, NCCLPath, NCCLStreams}

// ClusterJoinTimeout is the default limit on joining, for all but federated.
const ClusterJoinTimeout = 5 * time.Minute

// Setting is one row of the table.
type Setting struct {
	Name    string
	Alias   string // XGBoost's name for it
	Meaning string
	// Job marks a setting that shows an intent to train with others.
	Job    bool
	Secret bool
	// clean checks a value, and returns its one spelling.
	clean func(string) (string, error)
}

// Table lists the settings, in the order of the help text and of docs/settings.md.
var Table = []Setting{
	{Name: Type, Alias: "XGBOOST_COMMUNICATOR", Job: true, clean: typeName,
		Meaning: "`federated`, `tcp`, `nccl`, `mpi`, `local` (a world of one), or another plugin's name, in any case. `rabit` means `tcp`."},
	{Name: Rank, Alias: "FEDERATED_RANK", Job: true, clean: integer(0, communicator.MaxRanks-1),
		Meaning: "This process's rank, from 0. federated takes it from the roster and `COMMUNICATOR_PARTIES`, and refuses another value."},
	{Name: WorldSize, Alias: "FEDERATED_WORLD_SIZE", Job: true, clean: integer(1, communicator.MaxRanks),
		Meaning: "The number of ranks. federated takes it from the roster and `COMMUNICATOR_PARTIES`, and refuses another value."},
	{Name: LocalRank, clean: integer(0, communicator.MaxRanks-1),
		Meaning: "This process's rank on its machine, for a plugin that needs it before it joins. Launchers set it."},
	{Name: Address, Alias: "FEDERATED_SERVER_ADDRESS", Job: true,
		Meaning: "tcp, nccl: the `HOST:PORT` at which ranks reach rank 0. federated: replaces the roster's hub address."},
	{Name: Roster, Job: true,
		Meaning: "federated: the roster file."},
	{Name: "COMMUNICATOR_KEY", Job: true,
		Meaning: "federated: this party's private key file."},
	{Name: "COMMUNICATOR_PARTIES", Job: true,
		Meaning: "federated: the names, separated by commas, of the roster's parties that take part in this job. Default: all. All of them must agree."},
	{Name: "COMMUNICATOR_JOB", Job: true, clean: plainText,
		Meaning: "A name for the job. federated: tells concurrent jobs on one roster apart. tcp, nccl: a rank with another name is refused."},
	{Name: "COMMUNICATOR_SECURE_AGGREGATION", clean: onOff,
		Meaning: "federated: `on` (default) or `off`. All parties must agree."},
	{Name: Token, Job: true, Secret: true,
		Meaning: "tcp, nccl: the job's shared secret. Off loopback it is required, and needs at least 32 characters. On loopback the default is a secret of this user's, kept in `/tmp`."},
	{Name: Encryption, clean: onOff,
		Meaning: "tcp, nccl: `on` (default) encrypts every connection of fedcomm's own that is not on loopback; `off` is for a trusted network. All ranks must agree. Giving `on` is refused under nccl and mpi, whose own connections are in the clear."},
	{Name: "COMMUNICATOR_LISTEN",
		Meaning: "tcp: the `HOST`, `HOST:PORT` or `:PORT` to bind. Default: loopback for a job on loopback, else every interface."},
	{Name: "COMMUNICATOR_ADVERTISE",
		Meaning: "tcp: the `HOST`, `HOST:PORT` or `:PORT` given to peers. Default: the address by which this rank reached rank 0."},
	{Name: "COMMUNICATOR_PORTS",
		Meaning: "tcp: the range of ports that ranks other than 0 listen on, as `LOW-HIGH`."},
	{Name: "COMMUNICATOR_SHARED_MEMORY", clean: onOff,
		Meaning: "tcp: `on` (default) or `off`, between ranks on one host."},
	{Name: Device, clean: integer(0, 1023),
		Meaning: "The ordinal of this rank's GPU, unless the program gives one. Default: its local rank, modulo the number of GPUs."},
	{Name: DeviceTransport, clean: oneOf("auto", "adapter"),
		Meaning: "`auto` (default) lets device calls use NCCL where they can; `adapter` sends them all through the host communicator."},
	{Name: DeviceCore, clean: integer(0, 1023),
		Meaning: "The CPU core on which CUDA and NCCL start, and so run their helper threads. Default: no change."},
	{Name: NCCLLibrary,
		Meaning: "The path of `libnccl.so.2`. Default: the system's, or else one in `COMMUNICATOR_NCCL_PATH`, or else the active Python environment's."},
	{Name: NCCLPath,
		Meaning: "Folders, separated by colons, in which to look for `libnccl.so.2` if the system has none. The Python package adds those of its own environment."},
	{Name: NCCLStreams, clean: integer(1, 16),
		Meaning: "The number of NCCL communicators, each with its own stream, that share a large call. Default 1. All ranks must agree, and more than 1 needs NCCL 2.26."},
	{Name: NCCLMapping, clean: onOff,
		Meaning: "`off` (default) copies the trainer's device memory through a staging buffer. `on` maps it into the nccl plugin, and is only for a trainer that frees no buffer while its communicator is open."},
	{Name: Timeout, clean: duration,
		Meaning: "The limit on one call, as `90s` or `90`. Default 10 minutes."},
	{Name: JoinTimeout, clean: duration,
		Meaning: "The limit on joining a job. Default 5 minutes; federated 1 hour."},
	{Name: PluginPath,
		Meaning: "Folders, separated by `:`, in which to look for plugins first."},
	{Name: PluginSHA256, clean: checksum,
		Meaning: "The SHA-256 that the plugin's executable must have."},
	{Name: StartTimeout, clean: duration,
		Meaning: "The limit on starting the plugin process. Default 30 seconds."},
	{Name: Channel, clean: oneOf("auto", "grpc"),
		Meaning: "`auto` (default) reaches the plugin through shared memory where it can; `grpc` never does."},
	{Name: InProcess, clean: onOff,
		Meaning: "`on` runs a linked backend with no child process, for debugging. Default `off`."},
	{Name: LogLevel, clean: oneOf("trace", "debug", "info", "warn", "error", "off"),
		Meaning: "`trace`, `debug`, `info` (default), `warn`, `error` or `off`."},
	{Name: Timeline,
		Meaning: "The file for a Chrome trace of every call. `{rank}` in it is replaced; without that only rank 0 writes."},
	{Name: TimelineCycles, clean: onOff,
		Meaning: "`on` also marks the engine's cycles in that trace. Default `off`."},
}

func typeName(text string) (string, error) {
	text = strings.ToLower(text)
	if text == "rabit" {
		return "tcp", nil
	}
	// The name becomes part of a file's name.
	if strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
		return "", errors.New("give a communicator's name, of letters, digits, - and _; a plugin's folder goes in " + PluginPath)
	}
	return text, nil
}

// plainText is for what other parties' terminals and the hub's metrics show.
func plainText(text string) (string, error) {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return "", errors.New("give text without control characters")
	}
	return text, nil
}

func integer(least, most int) func(string) (string, error) {
	return func(text string) (string, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return "", fmt.Errorf("give a whole number from %d to %d", least, most)
		}
		return strconv.Itoa(n), nil
	}
}

func onOff(text string) (string, error) {
	switch strings.ToLower(text) {
	case "on", "true", "yes", "1":
		return "on", nil
	case "off", "false", "no", "0":
		return "off", nil
	}
	return "", errors.New("give on or off")
}

func oneOf(choices ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		text = strings.ToLower(text)
		if !slices.Contains(choices, text) {
			return "", fmt.Errorf("give one of %s", strings.Join(choices, ", "))
		}
		return text, nil
	}
}

func duration(text string) (string, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < time.Millisecond || d > math.MaxInt64/2 {
		return "", errors.New("give a time of 1ms or more, such as 90, 90s, 10m or 2h")
	}
	return d.String(), nil
}

func checksum(text string) (string, error) {
	if sum, err := hex.DecodeString(text); err != nil || len(sum) != 32 {
		return "", errors.New("give the 64 hexadecimal digits that sha256sum prints")
	}
	return strings.ToLower(text), nil
}
