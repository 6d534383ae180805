"""The parts that panes and bars are built from: styled text, input lines and dialogs."""
