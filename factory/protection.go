package factory

import (
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/settings"
)

// checkProtection refuses a backend that would ignore a protection which the settings ask for by name.
func checkProtection(values settings.Values, info communicator.Info) error {
	masks, encryption := values["COMMUNICATOR_SECURE_AGGREGATION"], values[settings.Encryption]
	switch {
	case info.Size == 1:
	case masks.Text == "on" && !info.MasksSums:
		return communicator.Invalidf("%s is on, but under %s the ranks see each other's values; set COMMUNICATOR=federated, or remove that setting", masks.Source, info.Name)
	case encryption.Text == "on" && !info.Encrypts:
		return communicator.Invalidf("%s is on, but %s sends values in the clear; set COMMUNICATOR=tcp, or on a trusted network remove that setting", encryption.Source, info.Name)
	}
	return nil
}
