"""Recording a run as a teacher."""
