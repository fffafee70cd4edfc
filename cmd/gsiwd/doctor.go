package main

import (
	"github.com/spf13/cobra"

	"gsiw/internal/doctor"
	"gsiw/internal/profile/profiles"
)

func newDoctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run gsiwd",
		Long: "Doctor tries what a run needs of the kernel, looks for rdma-core's libraries, and\n" +
			"says how to mend what is wrong. It exits with 1 if a plain `gsiwd run` would not work.",
		Example: "  gsiwd doctor\n  docker run --rm my-ci-image gsiwd doctor    # ask inside the container that runs the tests",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			healthy, err := doctor.Print(cmd.OutOrStdout(), doctor.Examine(profiles.All))
			if err == nil && !healthy {
				return exitStatus(1)
			}
			return err
		},
	}
}
