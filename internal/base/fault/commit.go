package fault

// Commit runs a step's write to the store between the points STEP.commit and STEP.committed.
func Commit(step string, write func() error) error {
	if err := Point(step + ".commit"); err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	_ = Point(step + ".committed") // Nothing can fail here, but the server can die.
	return nil
}
