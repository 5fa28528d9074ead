"""Where a student's steps are kept and its batches blended: in the learner, or in the registry."""
