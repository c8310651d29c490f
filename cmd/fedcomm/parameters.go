package main

import (
	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/study"
)

// parameterFlags adds a flag for each training parameter, whose value in t is its default.
func parameterFlags(cmd *cobra.Command, t *training.Training) {
	f, p := cmd.Flags(), &t.Params
	for _, parameter := range params.Table {
		name, usage := parameter.Name, p.Text(parameter.Usage)
		switch field := parameter.Field(p).(type) {
		case *string:
			f.StringVar(field, name, *field, usage)
		case *[]string:
			f.StringSliceVar(field, name, *field, usage)
		case *bool:
			f.BoolVar(field, name, *field, usage)
		case *int:
			f.IntVar(field, name, *field, usage)
		case *int64:
			f.Int64Var(field, name, *field, usage)
		case *float64:
			f.Float64Var(field, name, *field, usage)
		case **study.Schema:
			f.StringVar(&t.SchemaFile, name, "", usage)
		case **model.Model:
			f.StringVar(&t.InitModelFile, name, "", usage)
		}
		if parameter.Auto != "" {
			f.Lookup(name).DefValue = parameter.Auto
		}
	}
	var objectives []string
	for _, objective := range model.Objectives {
		objectives = append(objectives, string(objective))
	}
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("objective", cobra.FixedCompletions(objectives, cobra.ShellCompDirectiveNoFileComp)))
}
