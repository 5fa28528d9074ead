"""Being taught: a lesson, its reports, and the batches that it draws ahead."""
